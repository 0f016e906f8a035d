#pragma once

// A request whose answer comes from the watchdog's thread.

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "server/handlers/admin/admin.hpp"

namespace headroom::handlers {

inline constexpr std::string_view plain_text_type = "text/plain; charset=utf-8";

/// The status of a command that has no outcome yet.
inline constexpr int ask_again = 202;

/// Sets the fields that every admin page has.
void begin_admin_page(http::Response& response, std::string_view content_type);

/// The watchdog's end of an errand. The client may have gone by the time that it is used.
class Answer {
 public:
  virtual ~Answer() = default;
  /// Only the first call counts.  `content_type` is a literal.
  virtual void send(int status, std::string body, std::string_view content_type = plain_text_type) noexcept = 0;
};

/// Runs on the watchdog's thread. At a restart it may be forgotten at any point, and run again by the next generation.
using Errand = std::function<void(Overseer& overseer, const std::shared_ptr<Answer>& answer)>;

/// Takes errands from one worker to the watchdog's thread. It spends the reserve, so that the admin pages answer when
/// memory is spent, and therefore bounds what they can hold.
class Courier {
 public:
  explicit Courier(Overseer& overseer) noexcept : overseer_{overseer} {}

  /// For a page. Errands go one at a time, in the order of their arrival.
  void send_in_turn(http::Exchange& exchange, Errand errand);
  /// For a command, which may take minutes and must not hold the pages up. If its answer is dropped, as when
  /// a restart interrupts it, the client is told to ask again.
  void send_now(http::Exchange& exchange, Errand errand);

 private:
  class Visit;
  class Reply;

  Overseer& overseer_;
  http::Chain<Visit> waiting_;
  std::size_t visits_ = 0;
  bool is_turn_taken_ = false;
};

}  // namespace headroom::handlers
