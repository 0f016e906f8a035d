// Alone in its file, so that the `headroom` program links nothing else of this module.

#include <headroom/app.hpp>

#include "server/daemon/main.hpp"

int headroom::run(int argc, char** argv) {
  return daemon::main(argc, argv, {});
}
