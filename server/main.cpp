#include <headroom/headroom.hpp>

int main(int argc, char** argv) {
  return headroom::run(argc, argv);
}
