// What routing, accounting and one middleware each add to a request, with no socket in the way. Each figure is the
// difference between two loops that are timed back to back, in this thread's CPU time.

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <string>
#include <vector>

#include <headroom/json.hpp>

#include "server/app/call.hpp"
#include "server/app/scopes.hpp"

using namespace headroom;

namespace {

constexpr int rounds = 41;
constexpr int calls_per_round = 20'000;
constexpr int resource_count = 25;

void keep(const void* value) {
  asm volatile("" : : "r"(value) : "memory");
}

double now_ns() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e9 + static_cast<double>(time.tv_nsec);
}

double time_ns(const auto& step) {
  const double start = now_ns();
  for (int call = 0; call < calls_per_round; ++call) step();
  return (now_ns() - start) / calls_per_round;
}

void compare(const char* name, const auto& without, const auto& with) {
  std::vector<double> costs(rounds);
  for (double& cost : costs) cost = time_ns(with) - time_ns(without);
  std::ranges::sort(costs);
  std::printf("%-44s %7.1f %7.1f %7.1f\n", name, costs[rounds / 2], costs[rounds / 10],
              costs[rounds - 1 - rounds / 10]);
}

void add_routes(detail::Application& application) {
  const Handler answer = [](Request&, Response& response) { response.text("ok"); };
  application.router.add("GET", "/plain", answer);
  application.router.add("GET", "/json", [](Request&, Response& response) {
    nlohmann::json reply;
    reply["message"] = "Hello, World!";
    response.json(reply);
  });
  for (int resource = 0; resource < resource_count; ++resource) {
    const std::string path = "/api/things" + std::to_string(resource);
    application.router.add("GET", path, answer);
    application.router.add("GET", path + "/{id}", answer);
  }
}

}  // namespace

int main() {
  detail::Application bare;
  detail::Application layered;
  bare.start(std::nullopt);
  add_routes(bare);
  add_routes(layered);
  layered.layers.push_back({"/", [](Request&, Response&, Next& next) { next(); }});
  const detail::Endpoint& endpoint = *bare.router.endpoints().front();

  http::Request request{.method = "GET", .path = "/plain"};
  http::FieldLines fields;
  const auto call = [&](const detail::Application& application) {
    fields.clear();
    detail::Call{application, request, fields}.run();
  };
  const auto route = [&](std::string_view path) { keep(bare.router.find("GET", path).endpoint); };
  const auto nothing = [] { keep(nullptr); };

  std::printf("%-44s %7s %7s %7s\n", "ns a request", "median", "10%", "90%");
  compare("routing /plain among 52 routes", nothing, [&] { route("/plain"); });
  compare("routing /api/things17/{id} among 52 routes", nothing, [&] { route("/api/things17/12345"); });
  compare("accounting", nothing, [&] { const detail::AppScope scope{endpoint, 1}; });
  compare(
      "one middleware", [&] { call(bare); }, [&] { call(layered); });
  compare("the one-at-a-time lock, uncontended", nothing,
          [&] { keep(detail::Turn::if_free(endpoint) ? &fields : nullptr); });
  compare("a whole plain-text call, less the lock", nothing, [&] { call(bare); });
  request.path = "/json";
  compare("a whole JSON call, less the lock", nothing, [&] { call(bare); });
}
