#include "watchdog/apps/checks.hpp"

#include <algorithm>

#include "log/log.hpp"

namespace headroom::apps {
namespace {

using namespace std::chrono_literals;

/// Clients may be waiting, so a copy is asked often at first, and less often as its start drags on.
constexpr Clock::duration retry_min = 2ms;
constexpr Clock::duration retry_max = 100ms;
/// An app may drop a request that comes before its handlers are in place. The wait for an answer doubles from this.
constexpr Clock::duration first_patience = 1s;
/// An app that listens elsewhere for this long has probably not heard of $PORT.
constexpr auto hint_after = 2s;

std::string name_of(const config::Address& address) {
  return address.path.empty() ? fmt::format("port {}", address.port) : address.path;
}

std::string where_else(const Copy& copy) {
  std::string places;
  for (const std::string& address : listening_addresses(copy.processes())) {
    places += (places.empty() ? "" : " and ") + address;
  }
  return places;
}

}  // namespace

bool ReadinessCheck::has_passed() {
  if (Clock::now() >= next_try_) ask();
  const auto has_ended = [](const Probe& probe) { return probe.outcome() != Probe::Outcome::pending; };
  for (auto ended = probes_.end(); (ended = std::ranges::find_if(probes_, has_ended)) != probes_.end();) {
    const Probe::Outcome outcome = ended->outcome();
    last_status_ = ended->status();
    probes_.erase(ended);
    // A broken home page is no reason to take the rest of an app down, but a path chosen for the purpose is believed.
    if (outcome == Probe::Outcome::answered && (last_status_ < 500 || app_.ready_path == "/")) return true;
    has_connected_ = has_connected_ || outcome != Probe::Outcome::refused;
    // "localhost" means ::1 to some runtimes.
    std::string& host = copy_.state.address.host;
    if (!has_connected_ && !host.empty()) host = host == "::1" ? "127.0.0.1" : "::1";
    next_try_ =
        Clock::now() + (has_connected_ ? retry_max : std::clamp(copy_.time_in_stage() / 64, retry_min, retry_max));
  }

  if (!has_connected_ && probes_.empty() && copy_.time_in_stage() >= hint_after && !std::exchange(has_hinted_, true)) {
    if (const std::string places = where_else(copy_); !places.empty()) {
      log::warning(
          "\"{}\" listens on {}, but requests will go to {}. Have it use $PORT or {{port}}, or set --app-port.",
          app_.name, places, name_of(copy_.state.address));
    }
  }
  wake_.ring_by(next_try_);
  return false;
}

void ReadinessCheck::ask() {
  next_try_ = Clock::now() + first_patience * (1 << probes_.size());
  probes_.emplace_back(context_, copy_.socket_address(), app_.ready_path, [&wake = wake_] { wake.ring_by({}); });
}

std::string ReadinessCheck::explain_failure() const {
  const std::string place = name_of(copy_.state.address);
  if (last_status_ != 0) return fmt::format("still answered GET {} with {}", app_.ready_path, last_status_);
  if (has_connected_ || !probes_.empty())
    return fmt::format("opened {} but gave no HTTP answer to GET {}", place, app_.ready_path);
  const std::string places = where_else(copy_);
  return fmt::format("never listened on {}, which it was given in $PORT{}", place,
                     places.empty() ? "" : " (it listened on " + places + ")");
}

bool HangCheck::has_failed(const Gate::Activity& now) {
  const Gate::Activity before = std::exchange(before_, now).value_or(now);
  if (now.progress != before.progress || (probe_ && probe_->outcome() == Probe::Outcome::answered)) {
    silent_since_.reset();
    probe_.reset();
  }
  // Clients that gave up waiting count too.
  const bool has_work = now.calls > 0 || (now.entries != before.entries && now.progress == before.progress);
  if (has_work && !silent_since_) silent_since_ = Clock::now();
  if (!silent_since_) return false;

  const Clock::duration half = app_.hang_timeout / 2;
  if (!probe_ && Clock::now() >= *silent_since_ + half) {
    probe_.emplace(context_, copy_.socket_address(), app_.ready_path, [] {});
    probed_ = Clock::now();
  }
  const Clock::time_point due = (probe_ ? probed_ : *silent_since_) + half;
  wake_.ring_by(due);
  return probe_ && Clock::now() >= due;
}

}  // namespace headroom::apps
