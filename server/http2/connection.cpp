#include "server/http2/connection.hpp"

#include "server/http2/session.hpp"
#include "server/net/batch_size.hpp"
#include "server/net/input.hpp"
#include "server/net/pace.hpp"
#include "server/net/worker.hpp"

namespace headroom::http2 {
namespace {

using namespace std::chrono_literals;
using http::Refusal;
using net::Worker;

/// For the PING behind the first GOAWAY to come back. Streams that arrive later are refused, and so safe to send again.
constexpr auto goodbye_max = 2s;
/// Closing with unread input resets the connection, and clients acknowledge data for as long as they read it.
constexpr auto linger_max = 2s;
/// How soon one more request is begun for a client that is not reading.
constexpr auto stalled_ramp_interval = 1s;
/// Input is decoded in slices, so that a flood of frames is stopped before its answers pile up.
constexpr std::size_t slice_bytes = 4 * 1024;
constexpr std::size_t frame_bytes = 16 * 1024;
/// One connection's turn.
constexpr std::size_t share_bytes = 256 * 1024;

class Connection final : public net::Connection, Carrier {
 public:
  Connection(std::unique_ptr<net::Stream> socket, const net::Client& from, std::uint32_t window_bytes)
      : net::Connection{std::move(socket), from}, session_{*this, window_bytes} {
    if (Worker::current().is_finisher() || Worker::current().is_stopping()) retire();
  }

 private:
  enum class Wait : std::uint8_t { unknown, server, idle, head, client, linger };

  /// A deadline beside the connection's own.
  class Alarm final : public http::Task {
   public:
    Alarm(Connection& owner, void (Connection::*ring)()) noexcept : owner_{owner}, ring_{ring} {}

   private:
    void run() override {}
    void time_out() override {
      (owner_.*ring_)();
      owner_.wake();
    }
    void fail(const std::exception& /*error*/) noexcept override { owner_.on_failure(); }

    Connection& owner_;
    void (Connection::*ring_)();
  };

  void run() override {
    if (stream().error() == ENOMEM) throw std::bad_alloc{};
    if (is_lingering_) return linger();
    if (is_retiring_) session_.begin_goodbye();
    if (!receive()) {
      ++http::Service::current().traffic.refused(Refusal::malformed);
      return drop();
    }
    if (stream().error() != 0 || (input_.bytes().empty() && input_.is_exhausted())) return close();

    session_.begin_requests();
    send();
    if (session_.is_over()) {
      is_lingering_ = true;
      stream().shut_down();
      return linger();
    }
    if (session_.has_requests_to_begin() || may_receive()) wake();
    if (session_.has_waiting_requests() && !ramp_.has_timeout()) start_ramp(http::Scheduler::tick);
    wait_for(present_wait());
  }

  [[nodiscard]] bool may_receive() noexcept {
    if (input_.bytes().empty() && (!stream().may_read() || input_.is_exhausted())) return false;
    // Streams under way need their data and window updates, so then new requests wait as exchanges.
    return session_.can_receive() && (session_.has_streams() || !Worker::current().holds(client().entrance));
  }

  [[nodiscard]] bool receive() {
    if (!may_receive()) return true;
    if (input_.bytes().empty()) input_.fill();
    while (!input_.bytes().empty() && session_.can_receive()) {
      const std::string_view slice = input_.bytes().substr(0, slice_bytes);
      if (!session_.receive(slice)) return false;
      input_.consume(slice.size());
    }
    return true;
  }

  void send() {
    const std::span<char> buffer = Worker::current().buffers().output;
    // The last frame may begin just short of the batch's end, and must fit in the buffer too.
    const std::size_t batch_bytes = std::min(net::write_batch_bytes(), buffer.size() - frame_bytes - 64);
    for (std::size_t sent = 0; stream().flush();) {
      if (sent >= share_bytes) return wake();
      std::size_t size = 0;
      bool has_more = true;
      while (has_more && size < batch_bytes) {
        const std::string_view frame = session_.next_frame();
        size += frame.copy(&buffer[size], frame.size());
        has_more = !frame.empty();
      }
      if (size > 0) stream().write({buffer.data(), size});
      if (!has_more) return;
      sent += size;
    }
  }

  void linger() {
    static_cast<void>(stream().flush());
    input_.consume(input_.bytes().size());
    if (input_.fill()) {
      wake();
    } else if (stream().error() != 0 || (input_.is_exhausted() && !stream().has_unsent())) {
      return close();
    }
    if (waiting_for_ != Wait::client) wait_for(Wait::linger);
  }

  void start_ramp(http::Clock::duration interval) noexcept {
    moved_bytes_at_ramp_ = stream().moved_bytes();
    ramp_.set_timeout(interval);
  }

  /// Requests are waiting behind others that take long, as downloads and long polls do.
  void ramp_up() {
    if (!session_.has_waiting_requests()) return;
    bool has_output = stream().has_unsent();
    session_.for_each_begun([&](const RequestStream& request) { has_output = has_output || request.has_output(); });
    if (!has_output || stream().moved_bytes() - moved_bytes_at_ramp_ >= frame_bytes) {
      return session_.admission().allow_twice_as_many();
    }
    session_.admission().allow_one_more();
    start_ramp(stalled_ramp_interval);
  }

  [[nodiscard]] Wait present_wait() const noexcept {
    if (session_.awaits_head()) return Wait::head;
    bool awaits_client = stream().has_unsent();
    session_.for_each_begun([&](const RequestStream& request) { awaits_client |= request.awaits_client(); });
    if (awaits_client) return Wait::client;
    return session_.has_streams() ? Wait::server : Wait::idle;
  }

  /// A time-out runs from when its wait began, so frames that get nothing done do not put it off.
  void wait_for(Wait wait) noexcept {
    if (std::exchange(waiting_for_, wait) == wait) return;
    const config::Limits& limits = http::Service::current().limits;
    switch (wait) {
      case Wait::idle:
        return set_timeout(limits.idle_timeout);
      case Wait::head:
        return set_timeout(limits.head_timeout);
      case Wait::client:
        pace_.start(stream());
        return set_timeout(limits.transfer_timeout);
      case Wait::linger:
        return set_timeout(linger_max);
      default:
        return clear_timeout();
    }
  }

  void time_out() override {
    const Wait wait = std::exchange(waiting_for_, Wait::unknown);
    if (wait == Wait::idle && !is_retiring_) return retire();
    if (is_lingering_ && !stream().has_unsent() && stream().delivered_bytes() == stream().moved_bytes()) return close();
    if (wait == Wait::linger) return wait_for(Wait::client);
    if (wait == Wait::client && pace_.is_kept(stream(), http::Service::current().limits)) return wait_for(Wait::client);
    if (wait == Wait::client && !is_lingering_ && stream().flush()) {
      session_.for_each_begun([](RequestStream& request) { request.give_up_on_client(); });
      return wake();
    }
    ++http::Service::current().traffic.refused(Refusal::too_slow);
    drop();
  }

  void retire() noexcept override {
    if (!std::exchange(is_retiring_, true)) goodbye_.set_timeout(goodbye_max);
    wake();
  }

  void end_goodbye() { session_.end_goodbye(); }

  void bequeath(http::Inheritance& inheritance) override {
    net::Connection::bequeath(inheritance);
    std::vector<http::Exchange*> exchanges;
    exchanges.reserve(streams_max);
    session_.for_each_begun([&](const RequestStream& request) { exchanges.push_back(request.exchange()); });
    for (http::Exchange* exchange : exchanges) exchange->bequeath(inheritance);
  }

  void enter_finisher() noexcept override {
    session_.for_each_begun([](const RequestStream& request) { request.exchange()->enter_finisher(); });
    retire();
  }

  [[nodiscard]] bool is_idle() const noexcept override {
    return !session_.has_streams() && !stream().has_unsent() && input_.bytes().empty();
  }

  [[nodiscard]] std::size_t held_bytes() const noexcept override {
    return net::Connection::held_bytes() + input_.held_bytes() + session_.held_bytes();
  }

  const os::IpAddress& client_ip() noexcept override { return client_address(); }
  void on_output() noexcept override { wake(); }
  void on_failure() noexcept override { stream().set_error(ENOMEM); }
  void on_progress() noexcept override {
    note_progress();
    // Other requests do not excuse a stalled one: only keeping the pace does.
    if (waiting_for_ != Wait::client) waiting_for_ = Wait::unknown;
  }

  net::Input input_{stream()};
  Session session_;
  net::Pace pace_;
  Alarm ramp_{*this, &Connection::ramp_up};
  Alarm goodbye_{*this, &Connection::end_goodbye};
  std::uint64_t moved_bytes_at_ramp_ = 0;
  Wait waiting_for_ = Wait::unknown;
  bool is_retiring_ = false;
  bool is_lingering_ = false;
};

}  // namespace

std::uint32_t window_bytes_for(std::uint64_t memory_bytes) noexcept {
  // So 64 connections whose handlers read nothing would fill the cap. A megabyte keeps 100 Mbit/s going over 40 ms.
  return std::clamp<std::uint64_t>(memory_bytes / 128, 64 * config::kibibyte, config::mebibyte);
}

void serve(std::unique_ptr<net::Stream> stream, const net::Client& client, std::uint32_t window_bytes) {
  net::Connection::open<Connection>(std::move(stream), client, window_bytes);
}

}  // namespace headroom::http2
