// An app whose allocations fail on cue. The test and the app share the Plan in the file that $FAULT_PLAN names.

#include <fcntl.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>

#include <headroom/headroom.hpp>

#include "alloc/budget.hpp"

namespace {

struct Plan {
  std::atomic<std::int64_t> spared;  ///< Allocations that succeed first.
  std::atomic<std::int64_t> doomed;  ///< Allocations that fail then.
  std::atomic<std::int64_t> failed;
};

Plan* plan = nullptr;

bool must_fail() {
  if (plan->failed >= plan->doomed || plan->spared-- > 0) return false;
  ++plan->failed;
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  using headroom::Request;
  using headroom::Response;

  const int file = ::open(std::getenv("FAULT_PLAN"), O_RDWR | O_CLOEXEC);
  plan = static_cast<Plan*>(::mmap(nullptr, sizeof(Plan), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));

  headroom::App app;
  const auto echo = [](Request& request, Response& response) { response.text(std::string{request.body()}); };
  app.post("/echo", echo);
  app.post("/blocking/echo", echo).blocking();
  app.post("/form", [](Request& request, Response& response) { response.text(request.form("a").text()); });
  app.get("/stream",
          [](Request&, Response& response) {
            response.stream("text/plain", [left = 2, text = std::string(50, 'x')](std::string& chunk) mutable {
              chunk = text;
              return --left > 0;
            });
          })
      .blocking();
  app.get("/events", [](Request&, Response& response) {
    const headroom::EventStream events = response.events();
    events.send({"too long for a short string"});
    events.close();
  });
  app.get("/socket",
          [](Request&, Response& response) {
            response.websocket(
                {.on_message = [](const auto& socket, const auto& message) { socket.send(message.data); }});
          })
      .blocking();
  // A new generation has all its memory back, so its start is not sabotaged.
  app.get("/obey", [](Request&, Response& response) {
    headroom::alloc::fail_allocations_when(must_fail);
    response.text("ok");
  });
  return app.run(argc, argv);
}
