#pragma once

// The two questions that the supervisor puts to a copy by HTTP. Each is asked again and again by its owner, and calls
// `wake` when it is worth asking sooner.

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "config/settings.hpp"
#include "watchdog/apps/copy.hpp"
#include "watchdog/apps/gate.hpp"
#include "watchdog/apps/probe.hpp"

namespace headroom::apps {

/// Whether a starting copy really answers. An open port is not enough: gunicorn's opens before the app is loaded.
class ReadinessCheck {
 public:
  ReadinessCheck(boost::asio::io_context& context, const config::App& app, Copy& copy, Timer& wake) noexcept
      : context_{context}, app_{app}, copy_{copy}, wake_{wake} {}

  /// May change the copy's address to where it was found.
  [[nodiscard]] bool has_passed();
  /// Such as "never listened on port 4000".
  [[nodiscard]] std::string explain_failure() const;

 private:
  void ask();

  boost::asio::io_context& context_;
  const config::App& app_;
  Copy& copy_;
  Timer& wake_;
  /// One that gets no answer is left open, since the app may only be slow, and another is sent beside it.
  std::list<Probe> probes_;
  Clock::time_point next_try_;
  int last_status_ = 0;
  bool has_connected_ = false;
  bool has_hinted_ = false;
};

/// Whether a serving copy has stopped answering. Silence alone may be a long poll, so it is also sent a request.
class HangCheck {
 public:
  HangCheck(boost::asio::io_context& context, const config::App& app, const Copy& copy, Timer& wake) noexcept
      : context_{context}, app_{app}, copy_{copy}, wake_{wake} {}

  [[nodiscard]] bool has_failed(const Gate::Activity& now);

 private:
  boost::asio::io_context& context_;
  const config::App& app_;
  const Copy& copy_;
  Timer& wake_;
  std::optional<Probe> probe_;
  std::optional<Gate::Activity> before_;
  std::optional<Clock::time_point> silent_since_;
  Clock::time_point probed_;
};

}  // namespace headroom::apps
