#pragma once

#include <string>

#include "os/descriptor.hpp"
#include "watchdog/apps/events.hpp"

namespace headroom::apps {

/// Copies what an app prints into the log, a line at a time under the app's name.
class Output {
 public:
  /// `unfinished_line` is what the last generation had read of the next line.
  Output(boost::asio::io_context& context, std::string app, os::Descriptor pipe, std::string unfinished_line = {});

  /// The writers are gone: logs whatever is left.
  void finish();

  /// The latest line that names an error, if it is among the last few, and otherwise the very last.
  [[nodiscard]] const std::string& last_words() const noexcept { return last_words_; }
  [[nodiscard]] bool ends_in_error() const noexcept { return lines_to_pass_over_ > 0; }
  /// Whether its runtime has said, no earlier than this, that its own heap limit was reached.
  [[nodiscard]] bool ran_out_of_heap_since(Clock::time_point time) const noexcept { return out_of_heap_ >= time; }

  [[nodiscard]] int descriptor() const noexcept { return pipe_.get(); }
  [[nodiscard]] const std::string& unfinished_line() const noexcept { return line_; }

 private:
  /// False at the end of the pipe.
  bool read();
  void await();
  void end_line();

  std::string app_;
  os::Descriptor pipe_;
  Watch watch_;
  std::string line_;
  std::string last_words_;
  int lines_to_pass_over_ = 0;
  Clock::time_point out_of_heap_ = Clock::time_point::min();
};

}  // namespace headroom::apps
