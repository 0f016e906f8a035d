#include "server/handlers/proxy/upstream.hpp"

#include <map>

#include "alloc/budget.hpp"
#include "config/units.hpp"
#include "server/net/worker.hpp"

namespace headroom::handlers {
namespace {

using namespace std::chrono_literals;

/// Under Node's 5 s, so that it is usually the proxy that closes.
constexpr auto idle_max = 4s;
/// No server gives up on a connection this soon after answering on it.
constexpr auto just_used_max = 500ms;
/// A worker may have this many requests end in one pass, and need their connections again in the next.
constexpr std::size_t idle_count_max = 1024;
/// Each holds one of the app's threads for as long as its client likes.
constexpr std::size_t live_uploads_max = 8;
/// A queue is let go this many a tick, and one more for each reply. All at once would overflow a listen backlog.
constexpr std::size_t release_step = 32;
/// How long a name's addresses, or the failure to find any, are believed.
constexpr auto addresses_life = 30s;
constexpr auto lookup_failure_life = 1s;
/// Left to itself, the kernel would queue up to 6 MiB from an upstream whose client is slow. A narrow queue costs half
/// as much CPU again in acknowledgements, so wide ones are given out while they take under half of the room.
constexpr int narrow_queue_bytes = 128 * config::kibibyte;
constexpr int wide_queue_bytes = 1024 * config::kibibyte;
constexpr int log_lines_per_second = 10;

http::Clock::time_point now() noexcept {
  return http::Scheduler::current().now();
}

std::weak_ptr<Upstream>& shared_on_this_worker(const std::string& name) {
  thread_local std::map<std::string, std::weak_ptr<Upstream>> upstreams;
  return upstreams[name];
}

/// An idle connection has nothing to say, unless it is closing.
bool is_stale(Channel& channel) {
  return channel.input.fill() || channel.input.is_exhausted();
}

}  // namespace

void Channel::bound_receive_queue(int bytes) noexcept {
  if (std::exchange(receive_queue_bytes, bytes) == bytes) return;
  const int half = bytes / 2;  // The kernel doubles it.
  ::setsockopt(stream->descriptor(), SOL_SOCKET, SO_RCVBUF, &half, sizeof half);
}

std::shared_ptr<Upstream> Upstream::of_app(const std::string& name, std::shared_ptr<apps::Gate> gate) {
  const std::string quoted = '"' + name + '"';
  std::weak_ptr<Upstream>& shared = shared_on_this_worker(quoted);
  if (auto known = shared.lock()) return known;

  auto upstream = std::make_shared<Upstream>(quoted);
  shared = upstream;
  upstream->lane_ = &gate->add_lane([&worker = net::Worker::current(), weak = shared] {
    worker.post([weak] {
      if (const auto alive = weak.lock()) alive->wake();
    });
  });
  upstream->gate_ = std::move(gate);
  return upstream;
}

std::shared_ptr<Upstream> Upstream::at(const config::Address& address) {
  const std::string name = config::format_address(address);
  std::weak_ptr<Upstream>& shared = shared_on_this_worker(name);
  if (auto known = shared.lock()) return known;

  auto upstream = std::make_shared<Upstream>(name);
  shared = upstream;
  if (!address.path.empty()) {
    upstream->addresses_ = {os::SocketAddress::from_path(address.path)};
  } else if (const auto ip = os::IpAddress::parse(address.host.empty() ? "127.0.0.1" : address.host)) {
    upstream->addresses_ = {os::SocketAddress::from_ip(*ip, address.port)};
  } else {
    upstream->host_ = address;
    upstream->next_lookup_ = {};
  }
  return upstream;
}

Upstream::~Upstream() {
  close_idle();
  if (gate_) gate_->remove_lane(*lane_);
}

std::string Upstream::failure() const {
  return gate_ ? gate_->failure() : lookup_->failure;
}

bool Upstream::may_log() noexcept {
  if (now() >= log_period_end_) {
    log_period_end_ = now() + 1s;
    logged_lines_ = 0;
  }
  return logged_lines_++ < log_lines_per_second;
}

std::unique_ptr<Channel> Upstream::connect(Reuse reuse) {
  while (reuse != Reuse::none && !idle_.empty()) {
    std::unique_ptr<Channel> channel{idle_.pop_back()};
    --idle_count_;
    if (is_stale(*channel)) continue;
    if (reuse == Reuse::any || now() - *channel->idle_since <= just_used_max) return channel;
    // It is closed and not left for others, since a server that takes one connection at a time is waiting on it.
    break;
  }
  auto channel = std::make_unique<Channel>(net::Stream::connect(addresses_.at(address_index_)));
  channel->copy = copy_;
  return channel;
}

void Upstream::keep(std::unique_ptr<Channel> channel) noexcept {
  if (idle_count_ == idle_count_max || (gate_ && channel->copy != gate_->open_copy())) return;
  channel->idle_since = now();
  channel->stream->set_owner(*this);
  if (channel->stream->may_read()) wake();
  idle_.push_back(*channel.release());
  ++idle_count_;
  if (!has_timeout()) set_timeout(idle_max);
}

void Upstream::close(Channel& channel) noexcept {
  --idle_count_;
  delete &channel;
}

void Upstream::close_idle() noexcept {
  idle_.for_each([this](Channel& channel) { close(channel); });
}

void Upstream::run() {
  if (lookup_job_) finish_lookup();
  if (gate_ && gate_->open_copy() != copy_) close_idle();
  if (gate_ && gate_->dismissed_copy() != dismissed_copy_) {
    dismissed_copy_ = gate_->dismissed_copy();
    streams_.for_each([](Ticket& ticket) { ticket.holder_.wake(); });
  }
  idle_.for_each([this](Channel& channel) {
    if (is_stale(channel)) close(channel);
  });
  release(release_step);
}

void Upstream::time_out() {
  idle_.for_each([this](Channel& channel) {
    if (now() - *channel.idle_since >= idle_max - 1s) close(channel);
  });
  if (!idle_.empty()) set_timeout(1s);
  release(release_step);
}

void Upstream::fail(const std::exception& /*error*/) noexcept {
  lookup_job_.reset();
  release(release_step);
}

void Upstream::release(std::size_t count) noexcept {
  if (waiting_.empty() || (gate_ ? gate_->is_holding() : lookup_job_.has_value())) return;
  for (; count > 0 && !waiting_.empty(); --count) waiting_.pop_front()->holder_.wake();
  if (!waiting_.empty()) set_timeout({});
}

void Upstream::look_up() {
  static net::Pool& pool = *new net::Pool{"resolver", 2};
  lookup_ = std::make_shared<Lookup>();
  lookup_job_.emplace(pool, *this, [lookup = lookup_, host = host_] {
    try {
      lookup->addresses = os::SocketAddress::resolve(host.host, host.port);
    } catch (const std::runtime_error& error) {
      lookup->failure = error.what();
    }
  });
}

void Upstream::finish_lookup() {
  if (!lookup_job_->is_done()) return;
  lookup_job_.reset();
  // The last known addresses outlive a failure of the resolver.
  if (!lookup_->addresses.empty()) addresses_ = std::move(lookup_->addresses);
  if (address_index_ >= addresses_.size()) address_index_ = 0;
  next_lookup_ = now() + (addresses_.empty() ? lookup_failure_life : addresses_life);
}

Ticket::~Ticket() {
  leave();
  if (is_live_upload_) --upstream_.live_uploads_;
}

bool Ticket::claim_live_upload() noexcept {
  // A server that closes after each reply most likely serves one client at a time.
  is_live_upload_ = upstream_.keeps_alive_ && upstream_.live_uploads_ < live_uploads_max;
  if (is_live_upload_) ++upstream_.live_uploads_;
  return is_live_upload_;
}

Ticket::Verdict Ticket::enter(const http::Exchange& exchange) {
  if (upstream_.gate_) return enter_gate(exchange);
  if (now() >= upstream_.next_lookup_ && !upstream_.lookup_job_) upstream_.look_up();
  if (upstream_.addresses_.empty()) return upstream_.lookup_job_ ? wait() : Verdict::unavailable;
  unlink();
  return Verdict::go;
}

Ticket::Verdict Ticket::enter_gate(const http::Exchange& exchange) {
  apps::Gate& gate = *upstream_.gate_;
  if (!pass_.enter(gate, *upstream_.lane_)) {
    if (gate.is_refusing()) return Verdict::unavailable;
    is_queued_ = is_queued_ || gate.join_queue();
    return is_queued_ ? wait() : Verdict::queue_full;
  }
  stop_waiting();
  if (pass_.copy() != upstream_.copy_) {
    upstream_.close_idle();
    upstream_.addresses_ = {gate.address_of(pass_.copy())};
    upstream_.copy_ = pass_.copy();
  }
  gate.tally(exchange.request.method, exchange.request.path);
  return Verdict::go;
}

Ticket::Verdict Ticket::wait() noexcept {
  if (!is_linked()) upstream_.waiting_.push_back(*this);
  return Verdict::wait;
}

void Ticket::stop_waiting() noexcept {
  unlink();
  if (std::exchange(is_queued_, false)) upstream_.gate_->leave_queue();
}

void Ticket::note_reply(bool keeps_alive) noexcept {
  note_progress();
  upstream_.keeps_alive_ = keeps_alive;
  if (!net::Worker::current().is_finisher()) upstream_.release(1);
}

int Ticket::claim_receive_queue(bool is_bulk) noexcept {
  has_wide_queue_ = is_bulk && alloc::has_room_for(2 * (upstream_.wide_queues_ + 1) * wide_queue_bytes);
  if (has_wide_queue_) ++upstream_.wide_queues_;
  return has_wide_queue_ ? wide_queue_bytes : narrow_queue_bytes;
}

void Ticket::become_stream() noexcept {
  pass_.become_stream();
  upstream_.streams_.push_back(*this);
}

void Ticket::leave() noexcept {
  stop_waiting();
  pass_.leave();
  if (std::exchange(has_wide_queue_, false)) --upstream_.wide_queues_;
}

}  // namespace headroom::handlers
