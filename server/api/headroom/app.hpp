#pragma once

// No two pieces of an app's code run at the same time, unless a route is marked concurrent(). That covers handlers,
// middleware, stream producers, WebSocket callbacks and hooks, so the data that they share needs no lock. They do not
// always run on the same thread.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <headroom/request.hpp>
#include <headroom/response.hpp>

namespace headroom {

namespace detail {
struct Application;
struct Endpoint;
}  // namespace detail

/// Answers a request. An HttpError becomes its status, std::bad_alloc a 503, and anything else a 500 and a log line.
using Handler = std::function<void(Request&, Response&)>;

/// The rest of the middleware, and then the handler.
class Next {
 public:
  /// Made by the library.
  explicit Next(detail::Call& call) noexcept : call_{call} {}

  /// Runs them, and lets their exceptions through. A second call throws std::logic_error.
  void operator()();

 private:
  detail::Call& call_;
  bool was_called_ = false;
};

/// Runs around a handler. It calls `next()`, or answers by itself.
using Middleware = std::function<void(Request&, Response&, Next& next)>;

/// The options of one route. They apply to its middleware, its stream producers and its WebSocket callbacks too.
class Route {
 public:
  /// Made by App::route().
  explicit Route(detail::Endpoint& endpoint) noexcept : endpoint_{&endpoint} {}

  /// The handler waits for something, such as a database. It runs on a pool, so files and transfers do not wait.
  Route& blocking() noexcept;
  /// The handler is thread-safe: it runs at the same time as itself and as any other code of the app.
  Route& concurrent() noexcept;
  /// Refuses a larger body with 413 before the handler runs, and lets one up to this size be loaded into memory.
  Route& max_body(std::uint64_t bytes) noexcept;

 private:
  detail::Endpoint* endpoint_;
};

/// A web app. Declare everything, then call run(). A mistake in a declaration throws std::invalid_argument.
class App {
 public:
  /// An app with no routes.
  App();
  App(const App&) = delete;
  App& operator=(const App&) = delete;
  ~App();

  /// Adds a route. In `pattern`, `{name}` matches one segment and a final `{name...}` the rest of the path. Where
  /// several match, a literal segment wins over a parameter. HEAD, OPTIONS and 405 are answered automatically.
  Route route(std::string_view method, std::string_view pattern, Handler handler);
  /// route() for GET, and so for HEAD.
  Route get(std::string_view pattern, Handler handler) { return route("GET", pattern, std::move(handler)); }
  /// route() for POST.
  Route post(std::string_view pattern, Handler handler) { return route("POST", pattern, std::move(handler)); }
  /// route() for PUT.
  Route put(std::string_view pattern, Handler handler) { return route("PUT", pattern, std::move(handler)); }
  /// route() for PATCH.
  Route patch(std::string_view pattern, Handler handler) { return route("PATCH", pattern, std::move(handler)); }
  /// route() for DELETE.
  Route del(std::string_view pattern, Handler handler) { return route("DELETE", pattern, std::move(handler)); }

  /// Adds middleware for every request, static files included. The first added is the outermost.
  void use(Middleware middleware) { use("/", std::move(middleware)); }
  /// Adds middleware for `prefix` and the paths below it.
  void use(std::string_view prefix, Middleware middleware);

  /// Serves the files in `root` under `prefix`, as `headroom serve` would. Routes win over files.
  /// The app does not start if `root` is missing, or contains the working folder.
  void folder(std::string_view prefix, std::string root);

  /// Adds `--name VALUE` to the command line. `variable` holds the default, is set before on_start() hooks run, and
  /// may be any type that Value::as() reads. A bool takes no value.
  template <class T>
  void flag(std::string name, T& variable, std::string help) {
    std::optional<std::string> shown;
    if constexpr (!std::is_arithmetic_v<T>) {
      shown = std::string{variable};
    } else if constexpr (!std::same_as<T, bool>) {
      shown = std::to_string(variable);
    }
    add_flag(std::move(name), std::move(help), shown, [&variable](const Value& value) { variable = value.as<T>(); });
  }

  /// Runs before the first request, and again after each restart. Open databases here and not in main(), which also
  /// runs for `--help`, `check` and `room`. An exception ends the program with its message.
  void on_start(std::function<void()> hook);
  /// Runs when memory is short, before a restart is considered: drop caches here.
  void on_pressure(std::function<void()> hook);
  /// Runs just before a restart or a clean exit, neither of which runs destructors: flush here. Leave the app
  /// usable, because a restart that fails goes back to serving.
  void on_flush(std::function<void()> hook);
  /// Carries up to 1 MiB across restarts and reloads, but not across a stop or a crash. `restore` gets what `save`
  /// returned, after the on_start() hooks. It is not called at the first start. Either may throw, which is logged.
  void carry(std::string name, std::function<std::string()> save, std::function<void(std::string_view)> restore);

  /// How many handlers that are both blocking() and concurrent() may run at once; 4 by default, 64 at most.
  void pool_threads(unsigned count);

  /// Does what the command line says, as the `headroom` program would. Returns the exit status, except that `serve`
  /// ends the process itself.
  [[nodiscard]] int run(int argc, char** argv);

 private:
  friend class TestClient;

  void add_flag(std::string name, std::string help, const std::optional<std::string>& shown_default,
                std::function<void(const Value&)> store);

  std::unique_ptr<detail::Application> application_;
};

/// The `headroom` program itself: App::run() with no routes, and none of the code for them.
[[nodiscard]] int run(int argc, char** argv);

}  // namespace headroom
