// One hand-over, for the watchdog, signals, reloads and upgrades. Until the exec, every step can be undone.

#include <cstdio>

#include "config/units.hpp"
#include "log/log.hpp"
#include "log/outlet.hpp"
#include "server/daemon/daemon.hpp"
#include "server/daemon/finisher.hpp"
#include "server/daemon/systemd.hpp"

namespace headroom::daemon {
namespace {

constexpr const char* stopping = "the daemon is stopping";

/// Throws std::runtime_error if the offer asks for something that an exec cannot give.
void require_compatible(const Offer& offer, const config::Settings& settings) {
  if (offer.newest_record_format < record_format) {
    throw std::runtime_error{"the new binary is too old to take over from this one; stop and start instead"};
  }
  if (offer.state_dir != settings.state_dir || offer.user != settings.user) {
    throw std::runtime_error{"the state folder and the user cannot change in a reload; stop and start instead"};
  }
}

}  // namespace

void Daemon::restart_as_is(const std::string& reason, bool is_for_memory) {
  if (is_stopping_) return;
  try {
    // This name leads to the running binary even if its file has been replaced or deleted.
    const Successor same{"/proc/self/exe", arguments_};
    const report::Snapshot last = snapshot();
    log::info("restarting, because {}", reason);
    if (is_for_memory) log::lines(log::Level::info, reporter_.to_text(last));
    Record next = record_;
    next.is_reload = false;
    hand_over(same, std::move(next), reason, last);
  } catch (const std::exception& error) {
    restart_failure_ = error.what();
    log::error("the restart failed, and this generation serves on: {}", restart_failure_);
  }
}

void Daemon::restart(const std::string& app, Done done) {
  const std::string reason = "a restart was asked for";
  if (is_stopping_) return done(stopping);
  if (!app.empty()) return supervisor_->recycle(app, reason, std::move(done));
  restart_failure_.clear();
  done({});
  restart_as_is(reason, false);
}

void Daemon::reload(Done done) {
  if (is_stopping_) return done ? done(stopping) : void();
  restart_failure_.clear();
  awaiting_next_audition_.push_back(std::move(done));
  if (!audition_) begin_audition();
}

void Daemon::begin_audition() {
  awaiting_audition_ = std::exchange(awaiting_next_audition_, {});
  systemd::notify(fmt::format("RELOADING=1\nMONOTONIC_USEC={}", monotonic_ns() / 1000));
  std::shared_ptr<const Successor> successor;
  try {
    successor = std::make_shared<Successor>(record_.binary, arguments_);
    audition_.emplace(context_, *successor, record_.inputs,
                      [this, successor](std::optional<Offer> offer, std::string reason) {
                        conclude_audition(successor.get(), std::move(offer), std::move(reason));
                      });
  } catch (const std::exception& error) {
    conclude_audition(nullptr, std::nullopt, error.what());
  }
}

void Daemon::conclude_audition(const Successor* successor, std::optional<Offer> offer, std::string reason) {
  audition_.reset();
  const auto tell_all = [this](const std::string& error) {
    for (const Done& done : std::exchange(awaiting_audition_, {})) {
      if (done) done(error);
    }
  };

  Listeners listeners;
  try {
    if (!offer) throw std::runtime_error{reason};
    require_compatible(*offer, settings_);
    Record next = record_;
    next.is_reload = true;
    next.inputs = offer->inputs;
    next.listeners = listeners = open_listeners(offer->doors, record_.listeners);
    tell_all({});
    log::info("reloading {}", record_.binary);
    hand_over(*successor, std::move(next), "a reload was asked for", snapshot());
  } catch (const std::exception& error) {
    restart_failure_ = error.what();
  }
  close_listeners(listeners, record_.listeners);
  log::error("the reload was refused, and the old settings serve on: {}", restart_failure_);
  tell_all(restart_failure_);
  systemd::notify("READY=1");
  if (!awaiting_next_audition_.empty()) begin_audition();
}

void Daemon::hand_over(const Successor& successor, Record next, const std::string& reason,
                       const report::Snapshot& last) {
  // A reload that is still being checked is begun again by the next generation. A command's client asks again itself.
  const auto is_from_signal = [](const Done& done) { return !done; };
  if (std::ranges::any_of(awaiting_audition_, is_from_signal) ||
      std::ranges::any_of(awaiting_next_audition_, is_from_signal)) {
    Signals::queue(SIGHUP);
  }
  audition_.reset();
  awaiting_audition_.clear();
  awaiting_next_audition_.clear();

  try {
    crew_->prepare_to_freeze();
    reporter_.note_restart({}, reason, last);
    std::vector<int> inherited;
    next.generation = record_.generation + 1;
    next.apps = supervisor_->hand_over(inherited);
    next.reports = reporter_.hand_over();
    next.watchdog = watchdog_->hand_over();
    if (secure_site_) next.tls = secure_site_->hand_over();
    log::Outlet::flush_all();

    next.paused_ns = monotonic_ns();
    Standstill standstill = crew_->freeze();
    if (hosted_.save_state) next.app_state = hosted_.save_state();
    next.traffic = traffic();
    next.traffic.refused(report::Refusal::cut_at_restart) += next.abandoned_connections = standstill.abandoned;
    next.finishers = roster_.entries();
    next.slow_to_close = std::move(standstill.slow_to_close);
    next.parked = std::move(standstill.parked);
    std::fflush(nullptr);
    log::Outlet::flush_all();
    next.dropped_log_lines += log::Outlet::dropped_lines() + log::Outlet::unwritten_lines();

    Signals::set_blocked(true);
    std::optional<PendingFinisher> finisher;
    if (!standstill.busy.empty()) {
      if (access_log_) standstill.inheritance.push_back(access_log_->descriptor());
      finisher.emplace(settings_, standstill, record_.way_home[1]);
      next.finishers.push_back({finisher->pid(), finisher->status(), record_.generation, monotonic_ns()});
    }
    successor.execute(next, std::move(inherited));
  } catch (...) {
    Signals::set_blocked(false);
    crew_->thaw();
    reporter_.cancel_restart();
    throw;
  }
}

}  // namespace headroom::daemon
