#include "server/http1/connection.hpp"

#include "server/http1/request_body.hpp"
#include "server/http1/response_head.hpp"
#include "server/net/homeward.hpp"
#include "server/net/pace.hpp"
#include "server/net/worker.hpp"

namespace headroom::http1 {
namespace {

using namespace std::chrono_literals;
using http::Exchange;
using http::Piece;
using http::Refusal;
using net::Worker;

/// A browser's requests come in bursts; between them the connection needs no object.
constexpr auto park_after = 500ms;
/// Closing with unread input resets the connection, and the client would lose the answer that explains why.
constexpr auto linger_max = 5s;
/// A client that has closed its side may still be reading. If the reply then falls silent this long, it has gone.
constexpr auto half_closed_silence_max = 2s;
/// An unwanted body up to this size is read and dropped to keep the connection.
constexpr std::uint64_t discard_max_bytes = 256 * 1024;
/// One connection's turn, so that an endless pipeline starves no other.
constexpr int steps_per_turn = 512;

class Connection final : public net::Connection, http::Transport {
 public:
  Connection(std::unique_ptr<net::Stream> socket, const net::Client& from) noexcept
      : net::Connection{std::move(socket), from} {}

  void preload(std::string_view unread) { input_.preload(std::string{unread}); }

 private:
  enum class Phase : std::uint8_t { head, handling, sending, discarding, closing, lingering };
  /// What a step has come to. All from `idle` on are waits, and choose the time-out.
  enum class Next : std::uint8_t { step, close, drop, go_home, idle, head, client, server, half_closed, linger };

  void run() override {
    std::optional<alloc::ReserveScope> reserve;
    if (client().entrance >= http::Entrance::admin) reserve.emplace();
    Batch batch{stream()};
    body_.notify();
    Next next = Next::step;
    for (int count = 0; next == Next::step && count < steps_per_turn; ++count) next = step(batch);
    batch.flush();
    if (stream().error() != 0) return close();
    if (stream().has_unsent() && next != Next::drop && next != Next::step) next = Next::client;

    switch (next) {
      case Next::step:
        return wake();
      case Next::close:
        return close();
      case Next::drop:
        return drop();
      case Next::go_home:
        net::send_home(stream().descriptor(), client(), input_.bytes());
        return close();
      case Next::idle:
        // Parking forgets the client's address, and asking for it again would cost more than the object does.
        if (Worker::current().is_crowded() && can_park() && !client().has_address) return park();
        [[fallthrough]];
      default:
        return wait_for(next);
    }
  }

  Next step(Batch& batch) {
    if (exchange_ && exchange_->state() == Exchange::State::aborted) return Next::drop;
    switch (phase_) {
      case Phase::head:
        return read_head();
      case Phase::handling:
        return await_response(batch);
      case Phase::sending:
        return send_body(batch);
      case Phase::discarding:
        return discard_body();
      case Phase::closing:
        return begin_to_close(batch);
      case Phase::lingering:
        return linger();
    }
    return Next::drop;
  }

  Next read_head() {
    Worker& worker = Worker::current();
    if (!stream().flush()) return Next::client;
    if (worker.is_finisher() && !stream().is_encrypted()) return Next::go_home;
    const bool has_news = stream().may_read() || (waiting_for_ != Next::head && !input_.bytes().empty());
    if (has_news && worker.holds(client().entrance)) return Next::server;

    const std::size_t head_max_bytes = worker.service().limits.head_bytes;
    do {
      // RFC 9112 2.2: some clients send a blank line after a body.
      input_.consume(std::min(input_.bytes().find_first_not_of("\r\n"), input_.bytes().size()));
      if (const std::size_t size = finder_.find(input_.bytes().substr(0, head_max_bytes))) return begin_exchange(size);
      if (input_.bytes().size() >= head_max_bytes) return refuse_unread_head(Refusal::head_too_large);
      if (input_.bytes().starts_with('\x16')) return refuse_unread_head(Refusal::malformed, "This port has no TLS.");
    } while (input_.fill());

    if (input_.is_exhausted()) return Next::close;
    if (!input_.bytes().empty()) return Next::head;
    return worker.is_stopping() ? enter(Phase::closing) : Next::idle;
  }

  void open_exchange() {
    exchange_ = Exchange::open(*this, client().entrance);
    waiting_for_ = Next::step;
    note_progress();
    keeps_alive_ = false;
    phase_ = Phase::handling;
  }

  Next refuse_unread_head(Refusal reason, std::string_view explanation = {}) {
    const alloc::ReserveScope reserve;
    open_exchange();
    exchange_->refuse(reason, explanation);
    return Next::step;
  }

  Next begin_exchange(std::size_t head_bytes) {
    const config::Limits& limits = http::Service::current().limits;
    Head head;
    try {
      open_exchange();
      exchange_->request.head.assign(input_.bytes().data(), head_bytes);
      head = parse_request_head(exchange_->request, limits.fields);
    } catch (const std::bad_alloc&) {
      return refuse_unread_head(Refusal::memory);
    }
    if (head.fault_status != 0) {
      ++http::Service::current().traffic.refused(head.fault_status == 431 ? Refusal::head_too_large
                                                                          : Refusal::malformed);
      exchange_->respond_with_error(head.fault_status, head.fault);
      return Next::step;
    }
    input_.consume(head_bytes);
    keeps_alive_ = head.keeps_alive;
    asked_to_close_ = !head.keeps_alive;

    http::Request& request = exchange_->request;
    body_.start(head.framing, limits.body_bytes);
    request.body_bytes = head.content_length;
    if (!body_.is_done()) {
      request.body = &body_;
      body_.exchange = exchange_.get();
      if (head.expects_continue) body_.invitation = RequestBody::Continue::expected;
    } else if (head.wants_upgrade) {
      request.tunnel = &tunnel_;
    }
    exchange_->begin(client().is_counted);
    set_counted(false);
    return Next::step;
  }

  Next await_response(Batch& batch) {
    if (body_.invitation == RequestBody::Continue::due) {
      body_.invitation = RequestBody::Continue::no;
      batch.add("HTTP/1.1 100 Continue\r\n\r\n");
    }
    if (exchange_->state() == Exchange::State::responded) return send_head(batch);
    if (stream().has_hung_up()) return Next::close;
    if (!stream().flush() || body_.is_waiting()) return Next::client;
    return stream().peer_has_closed() && Worker::current().is_stopping() ? Next::half_closed : Next::server;
  }

  [[nodiscard]] bool may_stay_open() const noexcept {
    if (body_.fault() != BodyReader::Fault::none) return false;
    if (body_.invitation == RequestBody::Continue::expected || !body_.ends_within(discard_max_bytes)) return false;
    // A TLS session cannot go home from a finisher, so it ends there. But a client that pipelines may have sent more.
    const Worker& worker = Worker::current();
    const bool has_more = has_pipelined_ || (body_.is_done() && !input_.bytes().empty());
    if (worker.is_finisher() && stream().is_encrypted() && !has_more) return false;
    return !worker.is_stopping() || !input_.bytes().empty();
  }

  Next send_head(Batch& batch) {
    body_.exchange = nullptr;
    const Framing framing = choose_framing(*exchange_);
    const bool ends_by_closing = framing.kind == Framing::Kind::until_close && exchange_->sends_body();
    keeps_alive_ = keeps_alive_ && !ends_by_closing && may_stay_open();

    write_response_head(*exchange_, framing, keeps_alive_, batch);

    if (exchange_->response.status == 101) {
      body_.start({Framing::Kind::until_close});
      tunnel_.open(body_);
    }
    // If this process dies first, a plain close would pass for the end of such a body.
    if (ends_by_closing) stream().reset_on_close(resets_on_close_ = true);
    writer_.start(exchange_->sends_body() ? framing : Framing{});
    return enter(Phase::sending);
  }

  Next send_body(Batch& batch) {
    const std::uint64_t before = writer_.sent_bytes();
    const auto progress = writer_.write(exchange_->response.body(), batch, *this);
    exchange_->sent_body_bytes = writer_.sent_bytes();
    if (progress == BodyWriter::Progress::failed) return Next::drop;
    if (progress == BodyWriter::Progress::awaits_stream) return Next::client;
    if (progress == BodyWriter::Progress::awaits_body) {
      if (writer_.sent_bytes() > before) {
        note_progress();
        waiting_for_ = Next::step;
      }
      if (stream().peer_has_closed()) return Next::half_closed;
      return body_.is_waiting() && !tunnel_.is_open() ? Next::client : Next::server;
    }
    exchange_.reset();
    note_progress();
    waiting_for_ = Next::step;
    return enter(keeps_alive_ ? Phase::discarding : Phase::closing);
  }

  Next discard_body() {
    while (!body_.is_done()) {
      const Piece piece = body_.peek(*this);
      if (piece.kind == Piece::Kind::pending) return Next::client;
      if (piece.kind == Piece::Kind::failed) return enter(Phase::closing);
      if (piece.has_content()) body_.consume(piece.size);
    }
    has_pipelined_ = has_pipelined_ || !input_.bytes().empty();
    return enter(Phase::head);
  }

  Next begin_to_close(Batch& batch) {
    stream().expect_close();
    batch.flush();
    if (!stream().flush() && stream().has_unsent()) return Next::client;
    if (resets_on_close_) stream().reset_on_close(false);
    const bool is_drained = body_.is_done() && input_.bytes().empty() && !stream().may_read();
    const bool may_send_more = !is_drained || (!asked_to_close_ && !keeps_alive_);
    if (may_send_more || stream().is_encrypted()) stream().shut_down();
    return may_send_more ? enter(Phase::lingering) : Next::close;
  }

  Next linger() {
    static_cast<void>(stream().flush());
    input_.consume(input_.bytes().size());
    if (input_.fill()) wake();
    return input_.is_exhausted() ? Next::close : Next::linger;
  }

  Next enter(Phase phase) noexcept {
    phase_ = phase;
    return Next::step;
  }

  /// A time-out runs from when its wait began, so a trickle of bytes does not put it off.
  void wait_for(Next wait) noexcept {
    if (std::exchange(waiting_for_, wait) == wait) return;
    const config::Limits& limits = http::Service::current().limits;
    switch (wait) {
      case Next::idle:
        return set_timeout(can_park() ? std::min<config::Duration>(park_after, limits.idle_timeout)
                                      : limits.idle_timeout);
      case Next::head:
        return set_timeout(limits.head_timeout);
      case Next::client:
        pace_.start(stream());
        return set_timeout(limits.transfer_timeout);
      case Next::half_closed:
        return set_timeout(half_closed_silence_max);
      case Next::linger:
        return set_timeout(linger_max);
      default:
        return clear_timeout();
    }
  }

  void time_out() override {
    http::Service& service = http::Service::current();
    switch (std::exchange(waiting_for_, Next::step)) {
      case Next::idle:
        if (can_park()) return park();
        keeps_alive_ = true;
        phase_ = Phase::closing;
        return wake();
      case Next::head:
        refuse_unread_head(Refusal::too_slow);
        return wake();
      case Next::client:
        if (pace_.is_kept(stream(), service.limits)) return wait_for(Next::client);
        if (phase_ == Phase::handling && !stream().has_unsent()) {
          keeps_alive_ = false;
          return exchange_->refuse(Refusal::too_slow);
        }
        ++service.traffic.refused(Refusal::too_slow);
        return drop();
      case Next::half_closed:
        return drop();
      case Next::step:  // Left over from a wait that has ended.
        return;
      default:
        return close();
    }
  }

  [[nodiscard]] bool is_idle() const noexcept override {
    return phase_ == Phase::lingering || (phase_ == Phase::head && input_.bytes().empty() && !stream().has_unsent());
  }

  [[nodiscard]] bool awaits_server() const noexcept override { return waiting_for_ == Next::server; }

  [[nodiscard]] bool can_park() const noexcept {
    const Worker& worker = Worker::current();
    return phase_ == Phase::head && is_idle() && !stream().is_encrypted() && !client().is_relayed &&
           !worker.is_finisher() && !worker.is_stopping();
  }

  void park_if_idle() noexcept override {
    if (can_park()) park();
  }

  void park() noexcept {
    Worker& worker = Worker::current();
    const int descriptor = stream().release();
    worker.park({descriptor, net::monotonic_seconds(), client().entrance}, net::SocketSet::Registered::yes);
    // The edge for a held request has been taken, so epoll must be asked to report it again.
    if (stream().may_read()) worker.sockets().refresh(descriptor);
    close();
  }

  void bequeath(http::Inheritance& inheritance) override {
    net::Connection::bequeath(inheritance);
    if (exchange_) exchange_->bequeath(inheritance);
  }

  void enter_finisher() noexcept override {
    wake();
    if (!exchange_) return;
    exchange_->enter_finisher();
    // A request that is only waiting goes home as it came, or it would keep a finisher from every restart it waits for.
    const http::Request& request = exchange_->request;
    const bool is_as_it_came = request.body == nullptr || (request.body == &body_ && request.body_bytes &&
                                                           !body_.ends_within(*request.body_bytes - 1));
    if (!exchange_->awaits_handler() || !is_as_it_came || stream().is_encrypted()) return;
    try {
      input_.preload(request.head + std::string{input_.bytes()});
    } catch (const std::bad_alloc&) {
      return;
    }
    set_counted(exchange_->is_counted());
    exchange_.reset();
    phase_ = Phase::head;
  }

  [[nodiscard]] std::size_t held_bytes() const noexcept override {
    return net::Connection::held_bytes() + input_.held_bytes() + (exchange_ ? exchange_->held_bytes() : 0);
  }

  void on_exchange_changed() noexcept override { wake(); }
  const os::IpAddress& peer() noexcept override { return client_address(); }

  net::Input input_{stream()};
  RequestBody body_{input_};
  Tunnel tunnel_;
  Exchange::Pointer exchange_;
  BodyWriter writer_;
  net::Pace pace_;
  HeadFinder finder_;
  Phase phase_ = Phase::head;
  Next waiting_for_ = Next::step;
  bool keeps_alive_ = true;
  bool asked_to_close_ = false;
  bool has_pipelined_ = false;
  bool resets_on_close_ = false;
};

}  // namespace

void serve(std::unique_ptr<net::Stream> stream, const net::Client& client, std::string_view unread) {
  auto& connection = net::Connection::open<Connection>(std::move(stream), client);
  try {
    if (!unread.empty()) connection.preload(unread);
  } catch (const std::bad_alloc&) {
    connection.drop();
  }
}

}  // namespace headroom::http1
