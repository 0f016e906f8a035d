#include "server/app/call.hpp"

#include <fmt/core.h>

#include "config/units.hpp"
#include "server/app/scopes.hpp"

namespace headroom {

void Next::operator()() {
  if (std::exchange(was_called_, true)) throw std::logic_error{"middleware called next() twice"};
  call_.proceed();
}

namespace detail {

void Call::run() noexcept {
  const AppScope scope{endpoint(), 1};
  Scratch own;
  scratch = &own;
  try {
    try {
      proceed();
    } catch (...) {
      answer_exception();
    }
  } catch (const std::bad_alloc&) {
    drop_body();
    outcome = Outcome::out_of_memory;
  }
  scratch = nullptr;
  if (reply.empty()) std::string{}.swap(reply);
  disown(reply);
}

void Call::proceed() {
  while (next_layer_ < application.layers.size()) {
    const Application::Layer& layer = application.layers[next_layer_++];
    if (!http::is_within(request.path, layer.prefix)) continue;
    Next next{*this};
    return layer.middleware(app_request_, app_response_, next);
  }
  if (match.endpoint == nullptr) return answer_without_route();
  match.endpoint->handler(app_request_, app_response_);
}

void Call::answer_without_route() {
  if (!match.is_known_path || site_may_answer) {
    outcome = Outcome::for_the_site;
    return;
  }
  const std::string allowed = application.router.allowed_methods(request.path);
  app_response_.header("Allow", allowed);
  if (request.method == "OPTIONS") {
    status = 204;
  } else {
    answer_with_error(405, fmt::format("This path takes {}.", allowed));
  }
}

void Call::answer_exception() {
  try {
    throw;
  } catch (const HttpError& error) {
    answer_with_error(error.status() >= 400 && error.status() <= 599 ? error.status() : 500, error.what());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (...) {
    log_exception(endpoint().name);
    answer_with_error(500, {});
  }
}

void Call::answer_with_error(int code, std::string_view explanation) {
  // Those that describe the reply that was meant. Others stay, such as CORS middleware's or a WWW-Authenticate.
  for (const char* name : {"Cache-Control", "Content-Disposition", "Content-Encoding", "Content-Range", "ETag",
                           "Expires", "Last-Modified", "Location", "Set-Cookie"}) {
    fields.remove(name);
  }
  app_response_.status(code).header("X-Content-Type-Options", "nosniff");
  app_response_.text(http::error_page(code, explanation));
}

void Call::check_loadable(std::uint64_t bytes) const {
  const std::uint64_t max_bytes = endpoint().loadable_bytes();
  if (bytes <= max_bytes) return;
  throw HttpError{413,
                  fmt::format("This route reads at most {} of a body into memory.", config::format_size(max_bytes))};
}

std::string_view Call::media_type() const noexcept {
  std::string_view type = request.field("Content-Type").value_or("");
  return http::take_item(type, ';');
}

void Call::set_reply(std::string body, std::string_view type_line) {
  drop_body();
  if (!type_line.empty()) {
    const OwnScope own;
    const alloc::ReserveScope reserve;
    fields.remove("Content-Type");
    fields.add_lines(type_line);
  }
  reply = std::move(body);
}

Sequel& Call::begin_sequel(std::optional<Outbox::Kind> kind) {
  drop_body();
  const OwnScope own;
  auto outbox = kind ? std::make_shared<Outbox>(*kind) : nullptr;
  sequel.reset(new Sequel{.application = application, .endpoint = endpoint(), .outbox = std::move(outbox)});
  return *sequel;
}

void Call::drop_body() noexcept {
  if (status == 101) status = 200;
  if (sequel) end_now(std::move(sequel));
  outcome = Outcome::replied;
  file_reply.file.close();
  std::string{}.swap(reply);
}

}  // namespace detail
}  // namespace headroom
