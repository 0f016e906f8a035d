// Five routes that all allocate, of which one keeps 1 KiB a call. With --plugin, a sixth leaks in a shared library.

#include <dlfcn.h>

#include <array>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include <headroom/headroom.hpp>

namespace {

using headroom::Request;
using headroom::Response;

struct Order {
  Order* previous;
  std::array<char, 1024 - sizeof(Order*)> details;
};

Order* last_order = nullptr;

[[gnu::noinline]] void remember_order() {
  last_order = new Order{last_order, {}};
}

}  // namespace

int main(int argc, char** argv) {
  headroom::App app;
  std::string plugin;
  int (*render_thumbnail)() = nullptr;
  app.flag("plugin", plugin, "A shared library that has render_thumbnail()");
  app.on_start([&] {
    if (plugin.empty()) return;
    render_thumbnail = reinterpret_cast<int (*)()>(::dlsym(::dlopen(plugin.c_str(), RTLD_NOW), "render_thumbnail"));
    if (render_thumbnail == nullptr) throw std::runtime_error{"cannot load " + plugin};
  });

  app.get("/", [](Request&, Response& response) { response.text("ok"); });
  app.get("/users/{id}", [](Request&, Response& response) { response.text(std::string(3000, 'u')); });
  app.get("/search", [](Request&, Response& response) {
    const std::vector<int> scores(20'000, 1);
    response.text(std::to_string(std::accumulate(scores.begin(), scores.end(), 0)));
  });
  app.get("/session", [latest = std::string{}](Request&, Response& response) mutable {
    latest = std::string(2000, 's');
    response.text("renewed");
  });
  app.post("/orders", [](Request&, Response& response) {
    remember_order();
    response.text("ordered");
  });
  app.get("/thumbnail", [&](Request&, Response& response) {
    response.text(render_thumbnail == nullptr ? "none" : std::to_string(render_thumbnail()));
  });
  return app.run(argc, argv);
}
