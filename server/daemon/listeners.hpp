#pragma once

#include <string>
#include <vector>

#include "config/settings.hpp"
#include "os/descriptor.hpp"
#include "server/http/request.hpp"

namespace headroom::daemon {

/// Somewhere that the settings ask to listen.
struct Door {
  http::Entrance entrance = http::Entrance::site;
  config::Address address;
  bool may_move = false;  ///< Nobody chose its port, so any other will do if that is taken.

  bool operator==(const Door&) const = default;
};

/// A door has several of these if its host name has several addresses.
struct Listener {
  Door door;
  int descriptor = -1;
  bool is_activated = false;  ///< It is systemd's, so its path is not ours to remove.
};

using Listeners = std::vector<Listener>;

[[nodiscard]] std::vector<Door> doors_of(const config::Settings& settings);

/// Listeners for `doors`: from `open` where those serve already, else from `activated`, else newly bound. If that fails
/// it closes what it has bound, and throws std::runtime_error with the likely fix.
[[nodiscard]] Listeners open_listeners(const std::vector<Door>& doors, const Listeners& open,
                                       std::vector<os::Descriptor> activated = {});

/// Closes those of `listeners` that are not in `kept`, and removes their paths.
void close_listeners(const Listeners& listeners, const Listeners& kept = {}) noexcept;

/// "http://127.0.0.1:8080", with the port that was really bound.
[[nodiscard]] std::string url_of(const Listener& listener);

/// Creates the state folder and locks it against other instances, for as long as the descriptor is open.
[[nodiscard]] os::Descriptor lock_state_folder(const std::string& path);

}  // namespace headroom::daemon
