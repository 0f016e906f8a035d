#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "server/daemon/record.hpp"

namespace boost::asio {
class io_context;
}

namespace headroom::daemon {

/// Set for a process that is only to check the settings, and write an Offer to the descriptor that it names.
inline constexpr const char* offer_variable = "_HEADROOM_OFFER";

/// All of a record, a question or an offer.
[[nodiscard]] std::string contents_of(const os::Descriptor& memfd);

/// A binary, held open so that the one that was checked is the one that runs, and this daemon's command line.
class Successor {
 public:
  /// Throws std::system_error.
  Successor(const std::string& path, std::vector<std::string> arguments);

  /// Replaces this process, leaving it `record` and the descriptors that the record names, and `others`. If that
  /// fails it undoes everything and throws std::system_error.
  [[noreturn]] void execute(const Record& record, std::vector<int> others) const;

 private:
  friend class Audition;

  [[nodiscard]] std::vector<char*> argument_pointers() const;

  std::string path_;
  os::Descriptor binary_;
  std::vector<std::string> arguments_;
};

/// Runs a successor as a child, to learn whether it could take over. Destroying this kills the child.
class Audition {
 public:
  /// Gets an offer, or else the reason why there is none. It may destroy the audition.
  using Verdict = std::function<void(std::optional<Offer> offer, std::string reason)>;

  Audition(boost::asio::io_context& context, const Successor& successor, const config::Inputs& inputs, Verdict verdict);
  ~Audition();

  [[nodiscard]] int pid() const noexcept;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace headroom::daemon
