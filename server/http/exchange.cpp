#include "server/http/exchange.hpp"

#include <cstring>
#include <new>

#include "log/log.hpp"
#include "server/http/service.hpp"

namespace headroom::http {
namespace {

/// Enough for one pass over a busy worker's connections, at about 1 KiB each.
constexpr std::size_t spares_max = 128;
/// An exchange that has carried big cookies is not worth keeping.
constexpr std::size_t spare_max_bytes = 4 * 1024;

struct RefusalPage {
  int status;
  std::string_view explanation;
};

RefusalPage page_for(Refusal reason) noexcept {
  switch (reason) {
    case Refusal::malformed:
      return {400, "The request is not valid HTTP."};
    case Refusal::head_too_large:
      return {431, "The request's fields are over the server's limit."};
    case Refusal::body_too_large:
      return {413, "The request's body is over the server's limit."};
    case Refusal::too_slow:
      return {408, "The request arrived too slowly."};
    case Refusal::client_connections:
    case Refusal::client_rate:
      return {429, "This client is over its limit."};
    case Refusal::queue_full:
      return {503, "Too many requests are waiting for the app."};
    case Refusal::memory:
      return {503, "The server is short of memory."};
    default:
      return {503, "The server has too many connections."};
  }
}

}  // namespace

void Operation::fail(const std::exception& error) noexcept {
  exchange_.fail(error);
}

void Service::release_held() noexcept {
  while (Exchange* exchange = held.pop_front()) exchange->wake();
}

void Service::drop_spares() noexcept {
  while (Exchange* exchange = spares.pop_front()) delete exchange;
  spare_count = 0;
  blocks.clear();
}

Exchange::Pointer Exchange::open(Transport& transport, Entrance entrance) {
  Service& service = Service::current();
  Exchange* exchange = service.spares.pop_back();
  if (exchange != nullptr) {
    --service.spare_count;
  } else {
    exchange = new Exchange;
  }
  exchange->transport_ = &transport;
  exchange->entrance_ = entrance;
  exchange->began_ = Scheduler::current().now();
  return Pointer{exchange};
}

void Exchange::Recycle::operator()(Exchange* exchange) const noexcept {
  Service& service = Service::current();
  service.traffic.sent_body_bytes += exchange->sent_body_bytes;
  if (service.log_access && exchange->state_ >= State::responded && !exchange->is_relayed_) {
    service.log_access(*exchange);
  }
  exchange->clear();
  if (service.spare_count < spares_max && exchange->held_bytes() <= spare_max_bytes) {
    service.spares.push_back(*exchange);
    ++service.spare_count;
  } else {
    delete exchange;
  }
}

void Exchange::clear() noexcept {
  // The response's body may read from the operation, and both from the request's body.
  response.clear();
  operation_.reset();
  while (!request_bodies_.empty()) request_bodies_.pop_back();

  request.method = request.target = request.authority = request.host = request.path = request.query = mount = {};
  request.fields.clear();
  request.head.clear();
  request.body = request.tunnel = nullptr;
  request.body_bytes.reset();
  route_fields = nullptr;
  app_fields.clear();
  next_ = nullptr;
  sent_body_bytes = 0;
  state_ = State::receiving;
  is_counted_ = is_relayed_ = false;
}

const config::Limits& Exchange::limits() const noexcept {
  return Service::current().limits;
}

void Exchange::begin(bool is_counted) noexcept {
  Service& service = Service::current();
  state_ = State::handling;
  is_counted_ = is_counted;
  try {
    if (const std::string_view fault = request.split_target(); !fault.empty()) return refuse(Refusal::malformed, fault);
  } catch (const std::exception& error) {
    return fail(error);
  }
  if (request.body_bytes > service.limits.body_bytes) return refuse(Refusal::body_too_large);
  if (service.is_shedding && entrance_ < Entrance::admin) return refuse(Refusal::memory);
  dispatch(*service.handlers[static_cast<std::size_t>(entrance_)]);
}

void Exchange::count() noexcept {
  if (entrance_ >= Entrance::admin || is_relayed_ || std::exchange(is_counted_, true)) return;
  ++Service::current().traffic.requests;
}

void Exchange::dispatch(Handler& handler) noexcept {
  Service& service = Service::current();
  if (service.holds(entrance_)) {
    next_ = &handler;
    return service.held.push_back(*this);
  }
  std::optional<alloc::ReserveScope> reserve;
  if (entrance_ >= Entrance::admin) reserve.emplace();
  is_relayed_ = service.relay != nullptr;
  if (is_relayed_) {
    route_fields = nullptr;
    app_fields.clear();
  }
  count();
  try {
    (is_relayed_ ? *service.relay : handler).handle(*this);
  } catch (const std::exception& error) {
    fail(error);
  }
}

void Exchange::pass_to(Handler& next) noexcept {
  next_ = &next;
  wake();
}

void Exchange::run() {
  Handler* const next = std::exchange(next_, nullptr);
  if (next == nullptr || state_ != State::handling) return;
  response.clear();
  operation_.reset();
  dispatch(*next);
}

void Exchange::replace_request_body(std::unique_ptr<Body> body) {
  request.body = request_bodies_.emplace_back(std::move(body)).get();
}

void Exchange::override_fields(const FieldLines& fields) {
  for (std::string_view rest = fields.text(); !rest.empty();) {
    const std::string_view name = FieldLines::take_field(rest).name;
    if (!equal_ignoring_case(name, "Set-Cookie")) response.fields.remove(name);
  }
  response.fields.add_lines(fields.text());
}

void Exchange::respond() {
  if (state_ >= State::responded) return;
  if (route_fields != nullptr) override_fields(*route_fields);
  if (!app_fields.text().empty()) override_fields(app_fields);
  state_ = State::responded;
  transport_->on_exchange_changed();

  count();
  if (entrance_ >= Entrance::admin) return;
  report::TrafficShard& traffic = Service::current().traffic;
  const auto waited = std::chrono::duration_cast<std::chrono::microseconds>(Clock::now() - began_).count();
  std::size_t bucket = 0;
  while (bucket < report::latency_bounds_us.size() && waited > report::latency_bounds_us[bucket]) ++bucket;
  ++traffic.latencies[bucket];
  traffic.latency_sum_us += waited;
  ++traffic.responses[std::clamp(response.status / 100, 1, 5) - 1];
}

void Exchange::respond_with_error(int status, std::string_view explanation, Field extra) noexcept {
  if (state_ >= State::responded) return;
  try {
    const alloc::ReserveScope reserve;
    const alloc::AccountScope account{alloc::Account::connections};
    // Made first, since the explanation may point into what clear() frees.
    std::string page = error_page(status, explanation);
    response.clear();
    response.status = status;
    response.fields.add_lines("Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n");
    if (!extra.name.empty()) response.fields.add(extra.name, extra.value);
    response.set_body(std::move(page));
    respond();
  } catch (const std::bad_alloc&) {
    abort();
  }
}

void Exchange::refuse(Refusal reason, std::string_view explanation) noexcept {
  if (state_ >= State::responded) return;
  ++Service::current().traffic.refused(reason);
  const RefusalPage page = page_for(reason);
  const bool is_passing = page.status == 503 || page.status == 429;
  respond_with_error(page.status, explanation.empty() ? page.explanation : explanation,
                     is_passing ? Field{"Retry-After", "1"} : Field{});
}

void Exchange::fail(const std::exception& error) noexcept {
  const bool is_out_of_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  if (!is_out_of_memory) log::error("{} {} failed: {}", request.method, request.raw_path(), error.what());
  if (state_ >= State::responded) return abort();
  is_out_of_memory ? refuse(Refusal::memory) : respond_with_error(500);
}

void Exchange::abort() noexcept {
  state_ = State::aborted;
  transport_->on_exchange_changed();
}

void Exchange::bequeath(Inheritance& inheritance) {
  if (operation_ && (next_ != nullptr || !operation_->bequeath(inheritance))) {
    if (state_ == State::handling) {
      response.clear();
      pass_to(*Service::current().handlers[static_cast<std::size_t>(entrance_)]);
    }
    operation_.reset();
  }
  if (request.body != nullptr) request.body->bequeath(inheritance);
  response.body().bequeath(inheritance);
}

void Exchange::enter_finisher() noexcept {
  response.memory().abandon_owner();
}

std::size_t Exchange::held_bytes() const noexcept {
  std::size_t bytes = sizeof *this + request.head.capacity() + request.decoded_path.capacity() +
                      request.fields.capacity() * sizeof(Field) + response.fields.text().capacity() +
                      response.held_bytes();
  if (operation_) bytes += operation_->held_bytes();
  for (const auto& body : request_bodies_) bytes += body->held_bytes();
  return bytes;
}

}  // namespace headroom::http
