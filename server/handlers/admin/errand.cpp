#include "server/handlers/admin/errand.hpp"

#include <atomic>
#include <utility>

#include "server/net/worker.hpp"

namespace headroom::handlers {
namespace {

/// Far more than a few scrapers and dashboards ask for at once, in 50 KiB.
constexpr std::size_t visits_max = 256;
/// What clients that do not read their pages may hold when memory is short: a quarter of the reserve.
constexpr std::size_t unsent_max_bytes = 256 * config::kibibyte;

constexpr int short_of_memory = 503;

std::atomic<std::size_t> unsent_bytes{0};

}  // namespace

void begin_admin_page(http::Response& response, std::string_view content_type) {
  response.fields.add("Content-Type", content_type);
  response.fields.add_lines(
      "Cache-Control: no-store\r\n"
      "X-Content-Type-Options: nosniff\r\n"
      "Content-Security-Policy: default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'\r\n");
}

/// The worker's end of an errand.
class Courier::Visit final : public http::Operation, public http::Link<Visit> {
 public:
  /// The watchdog's thread fills the page in and then lets go. `visit` is the worker's alone.
  struct Parcel {
    Visit* visit = nullptr;
    int status = 0;
    std::string body;
    std::string_view content_type;
  };

  Visit(http::Exchange& exchange, Courier& courier, Errand errand, bool takes_turn)
      : Operation{exchange}, courier_{courier}, errand_{std::move(errand)}, takes_turn_{takes_turn} {
    ++courier_.visits_;
  }

  ~Visit() override {
    --courier_.visits_;
    unsent_bytes -= page_bytes_;
    parcel_->visit = nullptr;
  }

 private:
  void run() override;
  void set_out();
  void deliver();

  Courier& courier_;
  Errand errand_;
  std::shared_ptr<Parcel> parcel_ = std::make_shared<Parcel>(Parcel{this});
  std::size_t page_bytes_ = 0;
  bool takes_turn_;
  bool is_back_ = false;
};

class Courier::Reply final : public Answer {
 public:
  /// `come_back` is made beforehand, so that no refused allocation can leave the client waiting.
  Reply(std::shared_ptr<Visit::Parcel> parcel, std::function<void()> come_back, int status_if_dropped) noexcept
      : parcel_{std::move(parcel)}, come_back_{std::move(come_back)}, status_if_dropped_{status_if_dropped} {}
  ~Reply() override { send(status_if_dropped_, {}, plain_text_type); }

  void send(int status, std::string body, std::string_view content_type) noexcept override {
    if (!come_back_) return;
    parcel_->status = status;
    parcel_->body = std::move(body);
    parcel_->content_type = content_type;
    worker_.post(std::exchange(come_back_, nullptr));
  }

 private:
  net::Worker& worker_ = net::Worker::current();
  std::shared_ptr<Visit::Parcel> parcel_;
  std::function<void()> come_back_;
  int status_if_dropped_;
};

void Courier::Visit::run() {
  const alloc::ReserveScope reserve;
  if (std::exchange(is_back_, false)) return deliver();
  if (!errand_) return;
  if (!takes_turn_ || !courier_.is_turn_taken_) return set_out();
  if (!http::Link<Visit>::is_linked()) courier_.waiting_.push_back(*this);
}

void Courier::Visit::set_out() {
  http::Link<Visit>::unlink();
  auto come_back = [&courier = courier_, parcel = parcel_, takes_turn = takes_turn_] {
    if (takes_turn) {
      courier.is_turn_taken_ = false;
      courier.waiting_.for_each([](Visit& next) { next.wake(); });
    }
    if (parcel->visit == nullptr) return;
    parcel->visit->is_back_ = true;
    parcel->visit->wake();
  };
  auto reply = std::make_shared<Reply>(parcel_, std::move(come_back), takes_turn_ ? short_of_memory : ask_again);
  courier_.is_turn_taken_ |= takes_turn_;
  courier_.overseer_.post([&overseer = courier_.overseer_, errand = std::exchange(errand_, nullptr), reply] {
    try {
      errand(overseer, reply);
    } catch (const std::bad_alloc&) {
      reply->send(short_of_memory, {}, {});
    } catch (const std::exception& error) {
      reply->send(500, std::string{error.what()} + '\n', plain_text_type);
    }
  });
}

void Courier::Visit::deliver() {
  if (parcel_->status == short_of_memory) return exchange().refuse(http::Refusal::memory);
  if (exchange().state() != http::Exchange::State::handling) return;
  page_bytes_ = parcel_->body.capacity();
  unsent_bytes += page_bytes_;
  http::Response& response = exchange().response;
  response.status = parcel_->status;
  begin_admin_page(response, parcel_->content_type);
  response.set_body(std::move(parcel_->body));
  exchange().respond();
}

void Courier::send_in_turn(http::Exchange& exchange, Errand errand) {
  if (visits_ >= visits_max || (unsent_bytes > unsent_max_bytes && !alloc::has_room_for(0))) {
    return exchange.refuse(http::Refusal::queue_full, "Too many requests are waiting for the admin pages.");
  }
  exchange.start<Visit>(*this, std::move(errand), true);
}

void Courier::send_now(http::Exchange& exchange, Errand errand) {
  exchange.start<Visit>(*this, std::move(errand), false);
}

}  // namespace headroom::handlers
