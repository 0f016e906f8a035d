// The parts of the library that need a running daemon, for tests/e2e/test_library*.py.

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <thread>

#include <headroom/headroom.hpp>
#include <headroom/json.hpp>

using namespace headroom;
using namespace std::chrono_literals;

namespace {

std::string gate_path;
std::string files_root;
int unguarded_count = 0;
std::atomic<int> waiting_count{0};
std::atomic<int> live_token_count{0};
std::atomic<std::uint64_t> produced_count{0};
std::vector<int> close_codes;
std::vector<std::string> cache;
std::vector<std::string> events_seen;
char* volatile leaked = nullptr;
Topic topic;

/// Shows when the library destroys what a callback has captured.
std::shared_ptr<void> make_token() {
  ++live_token_count;
  return {nullptr, [](void*) { --live_token_count; }};
}

/// Loses counts if two run at once.
void count(Request& /*request*/, Response& response) {
  const int before = unguarded_count;
  std::this_thread::yield();
  unguarded_count = before + 1;
  response.text(std::to_string(unguarded_count));
}

void wait_for_gate(Request& request, Response& response) {
  ++waiting_count;
  while (::access(gate_path.c_str(), F_OK) != 0) std::this_thread::sleep_for(2ms);
  response.text(std::string{request.path()} + " " + std::string{request.body()});
}

void stream(Request& request, Response& response) {
  const bool fails = request.query("fail").value_or(false);
  response.stream("text/plain",
                  [fails, left = request.query("chunks").as<int>(), token = make_token()](auto& chunk) mutable {
                    if (fails && left == 1) throw std::runtime_error{"the producer broke"};
                    chunk.assign(16384, 'x');
                    ++produced_count;
                    return --left > 0;
                  });
}

void socket(Request& /*request*/, Response& response) {
  const auto echo = [token = make_token()](const WebSocket& self, const Message& message) {
    if (message.data == "throw") throw std::runtime_error{"the callback broke"};
    if (message.data == "close") return self.close(4000);
    message.is_binary ? self.send_binary(message.data) : self.send(message.data);
  };
  const auto note = [](const WebSocket& /*self*/, std::uint16_t code) { close_codes.push_back(code); };
  topic.subscribe(response.websocket({.on_message = echo, .on_close = note, .protocol = "echo"}));
}

void add_thread_routes(App& app) {
  app.get("/count", count);
  app.get("/blocking/count", count).blocking();
  app.post("/wait", wait_for_gate).blocking();
  app.post("/concurrent/wait", wait_for_gate).blocking().concurrent();
  app.get("/gauges",
          [](Request&, Response& response) {
            response.json({{"waiting", waiting_count.load()},
                           {"tokens", live_token_count.load()},
                           {"produced", produced_count.load()},
                           {"subscribers", topic.size()}});
          })
      .concurrent();
}

void add_live_routes(App& app) {
  app.get("/stream", stream);
  app.get("/blocking/stream", stream).blocking();
  app.get("/socket", socket);
  app.get("/blocking/socket", socket).blocking();
  app.get("/events", [](Request&, Response& response) { topic.subscribe(response.events()); });
  app.post("/publish",
           [](Request& request, Response&) { std::thread{[&] { topic.publish({.data = request.body()}); }}.join(); });
  app.get("/close-codes", [](Request&, Response& response) { response.json(close_codes); });
}

void add_memory_routes(App& app) {
  app.get("/leak", [](Request& request, Response&) {
    const auto bytes = request.query("bytes").as<std::size_t>();
    leaked = static_cast<char*>(std::memset(new char[bytes], 1, bytes));
  });
  app.get("/cache", [](Request& request, Response&) {
    static const Account account{"thumbnails"};
    const ChargeTo charge{account};
    cache.emplace_back(request.query("bytes").as<std::size_t>(), 'x');
  });
  app.post("/json", [](Request& request, Response& response) { response.json(request.json().raw()); });
  app.get("/endless-json", [](Request&, Response&) {
    for (nlohmann::json all;;) all.push_back({{"numbers", {1, 2, 3}}, {"text", std::string(100, 'x')}});
  });
  app.get("/history", [](Request&, Response& response) { response.json(events_seen); });
  app.on_pressure([] {
    cache.clear();
    events_seen.emplace_back("pressure");
  });
  app.on_flush([] { events_seen.emplace_back("flush"); });
  app.carry(
      "history", [] { return nlohmann::json(events_seen).dump(); },
      [](std::string_view saved) { events_seen = nlohmann::json::parse(saved); });
}

}  // namespace

int main(int argc, char** argv) {
  App app;
  int number = 7;
  bool is_loud = false;
  app.flag("gate", gate_path, "Waiting handlers return once this file exists");
  app.flag("files", files_root, "Served under /static and /private");
  app.flag("number", number, "Shown at /flags");
  app.flag("loud", is_loud, "Shown at /flags");
  app.on_start([&] {
    if (files_root.empty()) return;
    app.folder("/static", files_root);
    app.folder("/private", files_root);
  });
  app.use("/static", [](Request&, Response& response, Next& next) {
    response.header("X-Seen", "yes");
    next();
  });
  app.use("/private", [](Request& request, Response&, Next& next) {
    if (!request.cookie("user")) throw HttpError{401};
    next();
  });

  app.get("/flags", [&](Request&, Response& response) { response.json({number, is_loud}); });
  app.get("/throw", [](Request&, Response&) { throw 42; });
  app.post("/small", [](Request& request, Response& response) { response.text(std::string{request.body()}); })
      .max_body(1000);
  app.post("/upload", [](Request& request, Response& response) {
    const Upload upload = request.upload("file");
    upload.content.save_as(request.form("to").text());
    response.text(upload.filename);
  });
  add_thread_routes(app);
  add_live_routes(app);
  add_memory_routes(app);
  return app.run(argc, argv);
}
