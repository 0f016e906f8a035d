// The control socket's commands. A failure's body is its reason.
//
//   POST /purge              200 when memory has been reclaimed
//   POST /restart-app/NAME   200 when the new copy answers
//   POST /reload/ID          202 while it is under way, then 200: ask again with the same ID
//   POST /restart/ID         the same
//   POST /known-as/NAME      200 if a command that seeks NAME means this daemon
//
// The client makes the ID up. It lets the next generation, which is handed the same request, see that it is done.

#include "server/handlers/admin/admin.hpp"
#include "server/handlers/admin/pages.hpp"

namespace headroom::handlers {
namespace {

using AnswerPointer = std::shared_ptr<Answer>;

constexpr int failed = 409;

Overseer::Done tell_outcome(const AnswerPointer& answer) {
  return [answer](const std::string& error) { answer->send(error.empty() ? 200 : failed, error); };
}

Errand replace_daemon(std::string id, bool reloads) {
  return [id = std::move(id), reloads](Overseer& overseer, const AnswerPointer& answer) {
    const report::Snapshot now = overseer.snapshot();
    if (const auto accepted_by = overseer.reporter().generation_of_command(id)) {
      if (now.generation > *accepted_by) return answer->send(200, {});
      return answer->send(now.restart_failure.empty() ? ask_again : failed, now.restart_failure);
    }
    Overseer::Done done = [&overseer, answer, id, generation = now.generation](const std::string& error) {
      if (error.empty()) overseer.reporter().note_command(id, generation);
      answer->send(error.empty() ? ask_again : failed, error);
    };
    reloads ? overseer.reload(std::move(done)) : overseer.restart({}, std::move(done));
  };
}

/// Empty if the path names no command.
Errand command_at(std::string_view path) {
  if (path == "/purge") {
    return [](Overseer& overseer, const AnswerPointer& answer) { overseer.reclaim(tell_outcome(answer)); };
  }
  const std::string_view verb = path.substr(0, path.find('/', 1));
  std::string argument{path.substr(std::min(verb.size() + 1, path.size()))};
  if (argument.empty()) return {};
  if (verb == "/reload" || verb == "/restart")
    return replace_daemon(http::percent_encode_path(argument), verb == "/reload");
  if (verb == "/known-as") {
    return [name = std::move(argument)](Overseer& overseer, const AnswerPointer& answer) {
      answer->send(overseer.reporter().is_known_as(name) ? 200 : failed, {});
    };
  }
  if (verb != "/restart-app") return {};
  return [app = std::move(argument)](Overseer& overseer, const AnswerPointer& answer) {
    overseer.restart(app, tell_outcome(answer));
  };
}

class Control final : public http::Handler {
 public:
  explicit Control(Overseer& overseer) noexcept : courier_{overseer} {}

  void handle(http::Exchange& exchange) override {
    const alloc::ReserveScope reserve;
    if (exchange.request.method != "POST") return serve_admin_page(exchange, exchange.request.path, courier_);
    Errand command = command_at(exchange.request.path);
    if (!command) return exchange.respond_with_error(404, "The daemon does not know this command.");
    courier_.send_now(exchange, std::move(command));
  }

 private:
  Courier courier_;
};

}  // namespace

std::unique_ptr<http::Handler> make_control_handler(Overseer& overseer) {
  return std::make_unique<Control>(overseer);
}

}  // namespace headroom::handlers
