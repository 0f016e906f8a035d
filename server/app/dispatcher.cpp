// From an exchange to a Call and back: collecting the body, choosing the thread, and handing over the reply.

#include "server/app/dispatcher.hpp"

#include <fcntl.h>

#include <algorithm>

#include "alloc/budget.hpp"
#include "log/log.hpp"
#include "server/app/call.hpp"
#include "server/app/scopes.hpp"
#include "server/app/streams.hpp"
#include "server/app/turn.hpp"
#include "server/handlers/files/file_body.hpp"
#include "server/handlers/proxy/forwarded.hpp"
#include "server/handlers/proxy/spool.hpp"
#include "server/net/worker.hpp"

namespace headroom::detail {
namespace {

using handlers::Spool;
using http::Exchange;
using http::Piece;

/// A request's body that has arrived whole: bytes in memory, or a file.
struct WholeBody {
  std::string_view bytes;
  int file = -1;
  std::uint64_t file_bytes = 0;
};

class Dispatcher final : public http::Handler {
 public:
  Dispatcher(const Application& declared, const config::Settings& configured, http::Handler& next) noexcept
      : application{declared}, settings{configured}, site{next} {}

  void handle(Exchange& exchange) override;
  void stop() noexcept override;
  /// The call has run, and its fields are in the exchange. False if the site is to answer instead.
  [[nodiscard]] bool deliver(Call& call, Exchange& exchange);

  const Application& application;
  const config::Settings& settings;
  http::Handler& site;

 private:
  [[nodiscard]] bool site_may_answer(const http::Request& request) const noexcept;
  [[nodiscard]] bool has_middleware_for(std::string_view path) const noexcept;
  [[nodiscard]] std::unique_ptr<http::Body> make_sequel_body(SequelPointer sequel, Exchange& exchange);

  http::Chain<PushedBody> pushed_;
};

/// Refuses the request if it is over its route's limit.
bool is_too_large(Exchange& exchange, const Endpoint& endpoint, std::uint64_t bytes) {
  const std::string fault = endpoint.check_body(bytes);
  if (!fault.empty()) exchange.refuse(http::Refusal::body_too_large, fault);
  return !fault.empty();
}

bool is_secure(const Exchange& exchange, const config::Settings& settings) {
  if (exchange.entrance() == http::Entrance::secure_site) return true;
  return !settings.trusted_proxies.empty() && exchange.request.field("X-Forwarded-Proto") == "https" &&
         handlers::is_trusted_proxy(exchange.peer(), settings);
}

/// Consumes nothing, so that the next generation can still be given the request.
std::optional<WholeBody> find_whole_body(Exchange& exchange) {
  http::Body& body = *exchange.request.body;
  const auto* spool = dynamic_cast<const Spool*>(&body);
  if (spool != nullptr && !spool->is_complete()) return std::nullopt;
  const Piece piece = body.peek(exchange);
  if (piece.kind == Piece::Kind::end) return WholeBody{};
  if (piece.kind == Piece::Kind::bytes && piece.is_last) return WholeBody{.bytes = piece.bytes()};
  if (spool != nullptr) return WholeBody{.file = piece.descriptor, .file_bytes = spool->size()};
  return std::nullopt;
}

std::unique_ptr<http::Body> make_file_body(Call::FileReply reply) {
  namespace files = handlers::files;
  struct stat status {};
  os::checked(::fstat(reply.file.get(), &status), "cannot read a reply's file");
  auto file = std::make_shared<files::OpenFile>(std::move(reply.file), files::Version::of(status), false);
  return std::make_unique<files::FileBody>(std::move(file), files::ByteRange{reply.offset, reply.size});
}

std::unique_ptr<http::Body> Dispatcher::make_sequel_body(SequelPointer sequel, Exchange& exchange) {
  if (!sequel->outbox) return make_produced_body(std::move(sequel));
  std::unique_ptr<PushedBody> body;
  if (sequel->outbox->kind() == Outbox::Kind::events) {
    body = make_event_body(std::move(sequel));
  } else {
    exchange.response.fields.add("Upgrade", "websocket");
    body = make_websocket_body(std::move(sequel), *exchange.request.tunnel);
  }
  pushed_.push_back(*body);
  if (net::Worker::current().is_stopping()) stop();
  return body;
}

void Dispatcher::stop() noexcept {
  while (PushedBody* body = pushed_.pop_front()) body->end(close_code::going_away);
}

bool Dispatcher::deliver(Call& call, Exchange& exchange) {
  const alloc::ReserveScope reserve;  // A 503 would invite the client to repeat what has been done.
  if (call.outcome == Call::Outcome::for_the_site) {
    exchange.app_fields = exchange.response.fields;
    exchange.response.clear();
    return false;
  }
  if (call.outcome == Call::Outcome::out_of_memory) {
    exchange.refuse(http::Refusal::memory);
    return true;
  }
  if (call.sequel) {
    exchange.response.set_body(make_sequel_body(std::move(call.sequel), exchange), std::nullopt);
  } else if (call.file_reply.file) {
    const std::uint64_t size = call.file_reply.size;
    exchange.response.set_body(make_file_body(std::move(call.file_reply)), size);
  } else {
    exchange.response.set_body(std::move(call.reply));
  }
  exchange.response.status = call.status;
  exchange.respond();
  return true;
}

/// Reads the body ahead, and then has the request dispatched again.
class Collection final : public http::Operation {
 public:
  Collection(Exchange& exchange, Dispatcher& dispatcher, const Endpoint& endpoint)
      : Operation{exchange},
        dispatcher_{dispatcher},
        endpoint_{endpoint},
        spool_{Spool::of_request(exchange, dispatcher.settings)} {}

 private:
  void run() override {
    if (exchange().state() != Exchange::State::handling) return;
    Spool::Progress progress = spool_.fill(*this);
    if (progress == Spool::Progress::full) {
      spool_.allow_memory(endpoint_.loadable_bytes());
      progress = spool_.fill(*this);
    }
    if (is_too_large(exchange(), endpoint_, spool_.size())) return;
    if (progress == Spool::Progress::complete) exchange().pass_to(dispatcher_);
    if (progress == Spool::Progress::full) {
      exchange().respond_with_error(507, "The server has no disk space for the request's body.");
    }
  }

  Dispatcher& dispatcher_;
  const Endpoint& endpoint_;
  Spool& spool_;
};

void copy_request(const http::Request& from, http::Request& to) {
  std::size_t size = from.method.size() + from.target.size() + from.authority.size() + from.host.size() +
                     from.path.size() + from.query.size();
  for (const http::Field& field : from.fields) size += field.name.size() + field.value.size();
  to.head.reserve(size);
  const auto keep = [&](std::string_view text) {
    return std::string_view{to.head.append(text)}.substr(to.head.size() - text.size());
  };
  for (const auto part : {&http::Request::method, &http::Request::target, &http::Request::authority,
                          &http::Request::host, &http::Request::path, &http::Request::query}) {
    to.*part = keep(from.*part);
  }
  to.fields.reserve(from.fields.size());
  for (const http::Field& field : from.fields) to.fields.push_back({keep(field.name), keep(field.value)});
  to.version = from.version;
}

/// A call with copies of all that it reads, because the client may leave while a pool runs it.
struct DetachedCall {
  DetachedCall(const Call& original, const WholeBody& body) : bytes{body.bytes} {
    copy_request(original.request, request);
    call.emplace(original.application, request, fields);
    call->content = Content{bytes};
    if (body.file >= 0) {
      file = os::Descriptor{os::checked(::fcntl(body.file, F_DUPFD_CLOEXEC, 0), "cannot keep a request's body")};
      call->content = Content{file.get(), body.file_bytes};
    }
    call->origin = original.origin;
    call->origin.address = original.origin.find_address();
    call->may_upgrade = original.may_upgrade;
    call->site_may_answer = original.site_may_answer;
  }

  std::string bytes;
  os::Descriptor file;
  http::Request request;
  http::FieldLines fields;
  std::optional<Call> call;
};

/// A call that a pool runs.
class PooledCall final : public http::Operation {
 public:
  PooledCall(Exchange& exchange, Dispatcher& dispatcher, const Call& original, const WholeBody& body)
      : Operation{exchange}, dispatcher_{dispatcher}, detached_{std::make_shared<DetachedCall>(original, body)} {
    errand_.emplace(original.application, original.endpoint(), body.file >= 0, *this,
                    [detached = detached_] { detached->call->run(); });
  }

  bool bequeath(http::Inheritance& /*inheritance*/) override {
    if (errand_ && errand_->state() == Errand::State::done) run();
    if (errand_ && !errand_->cancel()) {
      // The next generation must not run it a second time.
      log::error("{} was still running at a restart, and was cut short", detached_->call->endpoint().name);
      exchange().respond_with_error(500, "The server restarted while handling the request, which may have had effect.");
    }
    return false;
  }

  [[nodiscard]] std::size_t held_bytes() const noexcept override {
    return detached_ ? sizeof *detached_ + detached_->bytes.size() + detached_->request.head.size() : 0;
  }

 private:
  void run() override {
    const Errand::State state = errand_ ? errand_->state() : Errand::State::waiting;
    if (state == Errand::State::waiting) return;
    errand_.reset();
    const std::shared_ptr<DetachedCall> detached = std::move(detached_);
    if (state == Errand::State::declined) return exchange().pass_to(dispatcher_);

    std::swap(exchange().response.fields, detached->fields);
    if (!dispatcher_.deliver(*detached->call, exchange())) exchange().pass_to(dispatcher_.site);
  }

  Dispatcher& dispatcher_;
  std::shared_ptr<DetachedCall> detached_;
  std::optional<Errand> errand_;
};

bool Dispatcher::site_may_answer(const http::Request& request) const noexcept {
  return std::ranges::any_of(settings.routes, [&](const config::Route& route) {
    const bool takes_any_method = !route.app.empty() || route.proxy;
    return http::is_within(request.path, route.path) && (takes_any_method || request.is_get_or_head());
  });
}

bool Dispatcher::has_middleware_for(std::string_view path) const noexcept {
  return std::ranges::any_of(application.layers,
                             [&](const auto& layer) { return http::is_within(path, layer.prefix); });
}

void Dispatcher::handle(Exchange& exchange) {
  const http::Request& request = exchange.request;
  Call call{application, request, exchange.response.fields};
  const Endpoint& endpoint = call.endpoint();
  WholeBody body;
  if (call.match.endpoint == nullptr) {
    call.site_may_answer = !call.match.is_known_path || site_may_answer(request);
    if (call.site_may_answer && !has_middleware_for(request.path)) return site.handle(exchange);
  } else if (request.body != nullptr) {
    if (is_too_large(exchange, endpoint, request.body_bytes.value_or(0))) return;
    const std::optional<WholeBody> whole = find_whole_body(exchange);
    if (!whole) return static_cast<void>(exchange.start<Collection>(*this, endpoint));
    body = *whole;
    if (is_too_large(exchange, endpoint, body.bytes.size())) return;
  }
  call.content = Content{body.bytes};
  call.may_upgrade = request.tunnel != nullptr;
  call.origin = {.exchange = &exchange, .settings = &settings};
  call.origin.is_secure = is_secure(exchange, settings);

  // Reading a body from the disk is no work for a worker.
  bool has_run = false;
  if (body.file < 0) {
    const Turn turn = Turn::if_free(endpoint);
    has_run = static_cast<bool>(turn);
    if (has_run) call.run();
  }
  if (has_run) {
    if (!deliver(call, exchange)) site.handle(exchange);
  } else if (Errand::count() >= settings.limits.queued_requests) {
    exchange.refuse(http::Refusal::queue_full);
  } else {
    exchange.start<PooledCall>(*this, call, body);
  }
}

}  // namespace

os::IpAddress Origin::find_address() const {
  return address ? *address : handlers::client_address(*exchange, *settings);
}

std::unique_ptr<http::Handler> make_dispatcher(const Application& application, const config::Settings& settings,
                                               http::Handler& site) {
  redirect_malloc(alloc::Account::app);
  return std::make_unique<Dispatcher>(application, settings, site);
}

}  // namespace headroom::detail
