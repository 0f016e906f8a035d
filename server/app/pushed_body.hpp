#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/app/sequel.hpp"
#include "server/http/body.hpp"

namespace headroom::detail {

/// The reply's side of an outbox: server-sent events as it stands, and the base of a WebSocket's.
class PushedBody : public http::Body, protected http::Task, public http::Link<PushedBody> {
 public:
  /// `heartbeat` is sent after a silence, so that proxies keep the connection and a dead client is noticed.
  PushedBody(SequelPointer sequel, Parcel heartbeat);
  ~PushedBody() override;

  [[nodiscard]] http::Piece peek(http::Task& consumer) override;
  void consume(std::size_t count) override;
  void bequeath(http::Inheritance& inheritance) override;
  [[nodiscard]] std::size_t held_bytes() const noexcept override;

  /// Lets go of the app, and ends the reply after what is queued.
  void end(std::uint16_t code) noexcept;

 protected:
  /// The last bytes of the reply.
  [[nodiscard]] virtual std::string farewell(std::uint16_t /*code*/) const { return {}; }

  /// Null once the reply is ending.
  [[nodiscard]] Attendant* attendant() const noexcept { return attendant_.get(); }
  [[nodiscard]] Outbox& outbox() const noexcept { return *outbox_; }

  void run() override;
  void fail(const std::exception& error) noexcept override;

 private:
  void time_out() override;

  std::shared_ptr<Outbox> outbox_;
  Attendant::Pointer attendant_;
  Parcel heartbeat_;
  http::Waker consumer_;
  std::vector<Parcel> batch_;
  std::vector<Parcel> last_batch_;
  std::size_t sent_parcels_ = 0;
  std::size_t sent_bytes_ = 0;  ///< Of the next parcel.
  std::string farewell_;
};

}  // namespace headroom::detail
