#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/settings.hpp"
#include "server/http/exchange.hpp"
#include "server/net/input.hpp"
#include "server/net/job.hpp"
#include "watchdog/apps/gate.hpp"

namespace headroom::handlers {

/// A connection to an upstream.
struct Channel : http::Link<Channel> {
  explicit Channel(std::unique_ptr<net::Stream> connected) noexcept : stream{std::move(connected)} {}

  void bound_receive_queue(int bytes) noexcept;

  std::unique_ptr<net::Stream> stream;
  net::Input input{*stream};
  std::optional<http::Clock::time_point> idle_since;  ///< Unset until it has been in the pool.
  std::uint32_t copy = 0;                             ///< Of a supervised app.
  int receive_queue_bytes = 0;                        ///< 0 while the kernel chooses.
};

class Ticket;

/// One worker's way to one server: its address, its idle connections and the requests that wait for it. In a finisher
/// only name() and the scratch space may be used.
class Upstream final : public http::ResidentTask {
 public:
  /// Which idle connections a request can risk, given that the server may be closing any of them.
  enum class Reuse : std::uint8_t { any, just_used, none };

  /// The routes of one worker that lead to the same place share these.
  [[nodiscard]] static std::shared_ptr<Upstream> of_app(const std::string& name, std::shared_ptr<apps::Gate> gate);
  [[nodiscard]] static std::shared_ptr<Upstream> at(const config::Address& address);

  explicit Upstream(std::string name) noexcept : name_{std::move(name)} {}
  ~Upstream() override;

  /// For the log.
  [[nodiscard]] const std::string& name() const noexcept { return name_; }
  [[nodiscard]] bool is_supervised() const noexcept { return gate_ != nullptr; }
  /// Why a ticket is told `unavailable`.
  [[nodiscard]] std::string failure() const;
  /// False once this second has had its share of log lines.
  [[nodiscard]] bool may_log() noexcept;

  /// For a ticket that was told `go`.
  [[nodiscard]] std::unique_ptr<Channel> connect(Reuse reuse);
  void keep(std::unique_ptr<Channel> channel) noexcept;
  void close_idle() noexcept;

  /// A name may have several addresses. After a refusal, the next one is used.
  [[nodiscard]] std::size_t address_count() const noexcept { return addresses_.size(); }
  [[nodiscard]] std::size_t address_index() const noexcept { return address_index_; }
  void pass_over(std::size_t index) noexcept { address_index_ = index + 1 < addresses_.size() ? index + 1 : 0; }

  /// Reused for each reply's head.
  std::string head_text;
  std::vector<http::Field> head_fields;

 private:
  friend class Ticket;

  struct Lookup {
    std::vector<os::SocketAddress> addresses;
    std::string failure;
  };

  void run() override;
  void time_out() override;
  void fail(const std::exception& error) noexcept override;

  void look_up();
  void finish_lookup();
  void release(std::size_t count) noexcept;
  void close(Channel& channel) noexcept;

  std::string name_;
  std::vector<os::SocketAddress> addresses_;
  std::size_t address_index_ = 0;
  http::Chain<Channel> idle_;  ///< Owned; the longest idle first.
  std::size_t idle_count_ = 0;
  http::Chain<Ticket> waiting_;
  http::Chain<Ticket> streams_;
  std::size_t live_uploads_ = 0;
  std::size_t wide_queues_ = 0;
  bool keeps_alive_ = false;

  std::shared_ptr<apps::Gate> gate_;
  apps::Gate::Lane* lane_ = nullptr;
  std::uint32_t copy_ = 0;
  std::uint32_t dismissed_copy_ = 0;

  config::Address host_;
  std::shared_ptr<Lookup> lookup_;
  std::optional<net::Job> lookup_job_;
  http::Clock::time_point next_lookup_ = http::Clock::time_point::max();

  http::Clock::time_point log_period_end_;
  int logged_lines_ = 0;
};

/// One request's standing with its upstream: waiting, in flight or streaming.
class Ticket : public http::Link<Ticket> {
 public:
  enum class Verdict : std::uint8_t { go, wait, queue_full, unavailable };

  Ticket(Upstream& upstream, http::Task& holder) noexcept : upstream_{upstream}, holder_{holder} {}
  ~Ticket();

  /// Whether a body of unknown length may be sent as it arrives, and not read ahead.
  [[nodiscard]] bool claim_live_upload() noexcept;

  /// After `wait`, the holder is woken when it is worth asking again.
  [[nodiscard]] Verdict enter(const http::Exchange& exchange);
  void note_reply(bool keeps_alive) noexcept;
  /// The upstream has shown that it is not hung.
  void note_progress() noexcept { pass_.note_progress(); }
  void note_drop() noexcept { pass_.note_drop(); }

  /// How much of a long reply the kernel may queue: enough for full speed if memory allows, else little.
  [[nodiscard]] int claim_receive_queue(bool is_bulk) noexcept;

  /// The reply may never end, and its client knows how to reconnect. The holder is woken when it is dismissed.
  void become_stream() noexcept;
  [[nodiscard]] bool is_dismissed() const noexcept { return pass_.is_dismissed(); }

  void leave() noexcept;

 private:
  friend class Upstream;

  [[nodiscard]] Verdict enter_gate(const http::Exchange& exchange);
  [[nodiscard]] Verdict wait() noexcept;
  void stop_waiting() noexcept;

  Upstream& upstream_;
  http::Task& holder_;
  apps::Gate::Pass pass_;
  bool is_queued_ = false;
  bool is_live_upload_ = false;
  bool has_wide_queue_ = false;
};

}  // namespace headroom::handlers
