#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "server/handlers/proxy/heads.hpp"
#include "server/handlers/proxy/reply.hpp"
#include "server/handlers/proxy/upstream.hpp"
#include "server/http1/writer.hpp"

namespace headroom::handlers {

/// One request's trip to an upstream, and the reply's trip back.
class Call final : public http::Operation, public http::FromSpareBlocks {
 public:
  /// `handler` is the one that starts it.
  Call(http::Exchange& exchange, http::Handler& handler, const Forwarding& forwarding, Upstream& upstream) noexcept;
  ~Call() override;

  [[nodiscard]] bool bequeath(http::Inheritance& inheritance) override;
  [[nodiscard]] std::size_t held_bytes() const noexcept override;

 private:
  enum class Stage : std::uint8_t {
    starting,
    reading_ahead,
    entering,  ///< May wait for the app.
    pausing,   ///< Between two attempts to connect.
    asking,    ///< Sending the request, and waiting for the head of the reply.
    relaying,
    finished,
  };

  void run() override;
  void time_out() override;
  void fail(const std::exception& error) noexcept override;

  void choose_reading_ahead();
  void read_ahead();
  void enter();
  void begin_request();
  void send(http1::Batch& batch);
  void await_reply();
  void accept_reply(const http1::Head& head);
  void relay();
  void watch_reply();

  [[nodiscard]] bool is_repeatable() const noexcept;
  void recover();
  void try_again(Stage stage);
  void give_up(int status, std::string_view cause);
  void finish() noexcept;

  void limit_wait(http::Clock::duration timeout) noexcept;
  [[nodiscard]] const config::Limits& limits() const noexcept { return forwarding_.settings.limits; }
  [[nodiscard]] bool has_reached_upstream() const noexcept { return channel_->stream->moved_bytes() > first_byte_; }

  http::Handler& handler_;
  const Forwarding& forwarding_;
  Upstream& upstream_;
  Ticket ticket_{upstream_, *this};
  std::unique_ptr<Channel> channel_;
  Spool* spool_ = nullptr;          ///< The request's body, if it is read ahead.
  http::Body* outgoing_ = nullptr;  ///< The request's body or the client's side of a tunnel, until it is all sent.
  http1::BodyWriter writer_;
  http1::HeadFinder finder_;
  std::optional<Reply> reply_;
  http::SpareCopy short_reply_;

  std::uint64_t first_byte_ = 0;  ///< The stream's count of bytes when this attempt began.
  std::uint64_t seen_bytes_ = 0;  ///< The same when progress was last noted.
  http::Clock::time_point progressed_;
  std::uint16_t refusals_ = 0;
  std::uint16_t address_index_ = 0;
  Stage stage_ = Stage::starting;
  bool is_retry_ = false;
  bool was_reset_ = false;
  bool has_heard_ = false;
  bool awaits_client_ = false;
  bool keeps_alive_ = false;
};

}  // namespace headroom::handlers
