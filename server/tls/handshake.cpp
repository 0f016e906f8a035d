#include "server/tls/handshake.hpp"

#include <sys/socket.h>

#include "alloc/budget.hpp"
#include "server/net/worker.hpp"
#include "server/tls/stream.hpp"

namespace headroom::tls {
namespace {

using namespace std::chrono_literals;
using http::Clock;
using net::Worker;

/// A worker may always have this many handshakes under way, at Stream::handshake_bytes each.
constexpr std::size_t assured_places = 32;
/// Those who have had to wait leave this many free, so that a client that comes after a flood need not wait.
constexpr std::size_t newcomers_places = 8;
/// Answering a hello takes up to a few milliseconds, for which the worker's other connections wait.
constexpr int starts_per_pass = 8;
/// While others wait for its place, a client has this long to answer: several round trips on a poor mobile link.
constexpr auto patience = 1s;
/// Once others have been waiting for that long, it has about one round trip to the far side of the world.
constexpr auto patience_in_flood = 300ms;
/// A hello with post-quantum key shares takes 2 KB. OpenSSL would set 128 KB aside on the client's word.
constexpr std::size_t hello_max_bytes = 16 * 1024;

constexpr std::string_view plain_http_answer =
    "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nContent-Length: 51\r\nConnection: close\r\n\r\n"
    "400 Bad Request\nThis port needs TLS: use https://.\n";

enum class Hello { partial, whole, too_large, plain_text };

/// RFC 8446 5.1 and 4: a record starts with type(1) version(2) length(2), and a message with type(1) length(3).
Hello judge_first_record(std::string_view bytes) noexcept {
  const auto number = [&](std::size_t offset, std::size_t size) {
    std::size_t value = 0;
    for (const unsigned char byte : bytes.substr(offset, size)) value = value << 8 | byte;
    return value;
  };
  if (!bytes.empty() && bytes.front() != SSL3_RT_HANDSHAKE) return Hello::plain_text;
  if (bytes.size() < SSL3_RT_HEADER_LENGTH + SSL3_HM_HEADER_LENGTH) return Hello::partial;
  const std::size_t record_bytes = number(3, 2);
  // A record that is too short to hold the hello's length would hide it.
  if (record_bytes < SSL3_HM_HEADER_LENGTH || record_bytes > hello_max_bytes || number(6, 3) > hello_max_bytes) {
    return Hello::too_large;
  }
  return bytes.size() >= SSL3_RT_HEADER_LENGTH + record_bytes ? Hello::whole : Hello::partial;
}

class Handshake;

/// Bounds the memory and time of one worker's handshakes. Those that find no place wait with their hello unread, which
/// costs next to nothing. The newest is let in first, since its client is the likeliest still to be there.
class Gate final : public http::Task {
 public:
  explicit Gate(std::size_t margin_bytes) noexcept : margin_bytes_{margin_bytes} {}

  /// Whether the handshake has a place now. If not, it is woken when it gets one.
  [[nodiscard]] bool enter(Handshake& handshake) noexcept;
  void leave() noexcept {
    --inside_count_;
    if (!waiting_.empty()) wake();
  }

 private:
  [[nodiscard]] bool has_time() const noexcept {
    return pass_ != http::Scheduler::current().now() || starts_in_pass_ < starts_per_pass;
  }
  [[nodiscard]] bool has_place(std::size_t left_free) const noexcept {
    return inside_count_ + left_free < assured_places ||
           alloc::has_room_for(margin_bytes_ + left_free * 2 * Stream::handshake_bytes);
  }
  void let_in(Handshake& handshake) noexcept;
  void run() override;
  void time_out() override { run(); }
  void fail(const std::exception& /*error*/) noexcept override {}

  std::size_t margin_bytes_;
  http::Chain<Handshake> inside_;
  http::Chain<Handshake> waiting_;
  std::size_t inside_count_ = 0;
  Clock::time_point waiting_since_;
  Clock::time_point pass_;
  int starts_in_pass_ = 0;
};

class Handshake final : public net::Connection, public http::Link<Handshake> {
 public:
  Handshake(std::unique_ptr<Stream> socket, const Acceptor& acceptor, Gate& gate) noexcept
      : net::Connection{std::move(socket), {.entrance = http::Entrance::secure_site}},
        acceptor_{acceptor},
        gate_{gate} {
    set_timeout(http::Service::current().limits.head_timeout);
  }
  ~Handshake() override {
    if (has_place_) gate_.leave();
  }

  void take_place() noexcept {
    has_place_ = true;
    note_progress();
  }

  void give_up(http::Refusal reason) noexcept {
    ++http::Service::current().traffic.refused(reason);
    drop();
  }

 private:
  [[nodiscard]] Stream& tls() const noexcept { return static_cast<Stream&>(stream()); }

  void run() override {
    if (tls().has_begun()) return shake_hands();
    // The hello stays in the kernel until all of it is there, so a client that stalls in it costs no SSL object.
    const std::span<char> buffer = Worker::current().buffers().output;
    const ssize_t size = ::recv(stream().descriptor(), buffer.data(), buffer.size(), MSG_PEEK);
    switch (judge_first_record({buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))})) {
      case Hello::partial:
        if (stream().peer_has_closed()) close();
        return;
      case Hello::too_large:
        return give_up(http::Refusal::head_too_large);
      case Hello::plain_text:
        ++http::Service::current().traffic.refused(http::Refusal::malformed);
        static_cast<void>(stream().net::Stream::read(buffer));
        stream().net::Stream::write(plain_http_answer);
        return close();
      case Hello::whole:
        return begin();
    }
  }

  void begin() {
    if (stream().peer_has_closed()) return close();
    if (Worker::current().holds(client().entrance) || (!has_place_ && !gate_.enter(*this))) return;
    tls().begin(acceptor_.context);
    shake_hands();
  }

  void shake_hands() {
    static_cast<void>(stream().flush());
    if (tls().shake_hands()) {
      const std::string_view protocol = tls().protocol();
      acceptor_.serve(take_stream(), client(), protocol);
      return close();
    }
    if (stream().error() != 0 || stream().at_end()) close();
  }

  void time_out() override { give_up(http::Refusal::too_slow); }

  /// A stop waits for a handshake as it does for a request, but not for a client that has stalled in one.
  void retire() noexcept override { set_timeout(patience); }

  [[nodiscard]] bool is_idle() const noexcept override { return false; }

  const Acceptor& acceptor_;
  Gate& gate_;
  bool has_place_ = false;
};

void Gate::let_in(Handshake& handshake) noexcept {
  inside_.push_back(handshake);
  ++inside_count_;
  const Clock::time_point now = http::Scheduler::current().now();
  starts_in_pass_ = std::exchange(pass_, now) == now ? starts_in_pass_ + 1 : 1;
  handshake.take_place();
}

bool Gate::enter(Handshake& handshake) noexcept {
  if (handshake.Link<Handshake>::is_linked()) return false;
  if (has_time() && has_place(0)) {
    let_in(handshake);
    return true;
  }
  if (waiting_.empty()) waiting_since_ = http::Scheduler::current().now();
  waiting_.push_back(handshake);
  wake();
  return false;
}

void Gate::run() {
  if (!waiting_.empty() && !has_place(newcomers_places)) {
    const Clock::time_point now = http::Scheduler::current().now();
    const Clock::duration allowed = now - waiting_since_ < patience ? patience : patience_in_flood;
    inside_.for_each([&](Handshake& handshake) {
      if (now - handshake.last_progress() >= allowed) handshake.give_up(http::Refusal::memory);
    });
  }
  while (!waiting_.empty() && has_place(newcomers_places)) {
    if (!has_time()) return wake();
    Handshake& newest = *waiting_.pop_back();
    let_in(newest);
    newest.wake();
  }
  if (!waiting_.empty()) set_timeout(http::Scheduler::tick);
}

}  // namespace

void accept(os::Descriptor socket, std::uint32_t events, const Acceptor& acceptor) {
  // On the heap, because a finisher has the handshakes but not this thread.
  thread_local Gate& gate = *new Gate{acceptor.margin_bytes};
  net::Connection::open<Handshake>(std::make_unique<Stream>(std::move(socket), events), acceptor, gate);
}

}  // namespace headroom::tls
