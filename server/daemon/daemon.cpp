#include "server/daemon/daemon.hpp"

#include <sys/socket.h>
#include <sys/wait.h>

#include <cstdio>

#include "config/units.hpp"
#include "log/log.hpp"
#include "log/outlet.hpp"
#include "os/thread.hpp"
#include "server/daemon/systemd.hpp"
#include "server/handlers/rate_limit.hpp"
#include "server/handlers/site.hpp"
#include "server/http1/connection.hpp"
#include "watchdog/report/views.hpp"

namespace headroom::daemon {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using config::format_size;
using http::Entrance;

void announce_listeners(const Listeners& listeners) {
  for (const Listener& listener : listeners) {
    if (listener.door.entrance < Entrance::admin) log::info("serving {}", url_of(listener));
    if (listener.door.entrance == Entrance::admin) log::info("admin pages at {}", url_of(listener));
  }
}

}  // namespace

Daemon::Daemon(const config::Settings& settings, Record record, std::vector<std::string> arguments,
               const Hosted& hosted)
    : settings_{settings},
      hosted_{hosted},
      arguments_{std::move(arguments)},
      record_{std::move(record)},
      signals_{record_.signal_pipe},
      signal_pipe_{context_, signals_.ends()[0]},
      roster_{std::move(record_.finishers)},
      reporter_{settings_, std::exchange(record_.reports, nullptr)} {
  record_.signal_pipe = signals_.ends();
}

void Daemon::run() {
  if (record_.generation == 1) open_doors();
  equip();
  const std::chrono::nanoseconds pause{monotonic_ns() - record_.paused_ns};

  const alloc::ReserveScope reserve;
  if (record_.generation == 1) {
    announce();
  } else {
    log::info("generation {} is serving, after a pause of {:.1f} ms", record_.generation, pause / 1.0ms);
    if (record_.is_reload) announce_listeners(record_.listeners);
    reporter_.note_restart_end({}, std::chrono::floor<std::chrono::microseconds>(pause), record_.abandoned_connections);
  }
  systemd::notify("READY=1");
  if (!record_.slow_to_close.empty()) {
    os::start_thread("closer",
                     [spent = std::exchange(record_.slow_to_close, {})] { std::ranges::for_each(spent, ::close); });
  }
  await_signals();
  ping_systemd();
  reap_children();

  for (;;) {
    try {
      context_.run();
    } catch (const std::exception& error) {
      log::error("{}", error.what());
    }
  }
}

void Daemon::open_doors() {
  auto activated = systemd::take_listeners();
  record_.listeners = open_listeners(doors_of(settings_), {}, std::move(activated));
  os::checked(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, record_.way_home.data()), "cannot open a socket");
}

void Daemon::equip() {
  // Past the first start there are clients to lose, so what cannot be opened is done without.
  const auto attempt = [this](auto step, auto instead) {
    try {
      step();
    } catch (const config::Error& error) {
      if (record_.generation == 1) throw;
      log::error("{}", error.what());
      instead();
    }
  };
  if (!settings_.access_log.empty()) attempt([this] { access_log_.emplace(settings_); }, [] {});
  if (!settings_.tls.listen.empty()) {
    attempt([this] { secure_site_.emplace(context_, settings_, record_.tls, record_.is_reload); },
            [this] { secure_site_.emplace(context_, settings_, record_.tls, false); });
  }

  supervisor_.emplace(context_, settings_,
                      apps::Surroundings{.reporter = reporter_,
                                         .snapshot = [this] { return snapshot(); },
                                         .wake_watchdog = [this] { post([this] { watchdog_->wake(); }); },
                                         .calls_in_finishers = [this] { return roster_.reap(), roster_.app_calls(); }},
                      record_.apps);
  record_.apps = record_.tls = nullptr;

  Equipment equipment{.settings = settings_,
                      .listeners = record_.listeners,
                      .defers_handshakes = defers_handshakes_,
                      .homecoming = record_.way_home[0],
                      .make_handlers = std::bind_front(&Daemon::make_handlers, this),
                      .revive = std::bind_front(&Daemon::revive, this)};
  if (access_log_) equipment.log_access = [this](http::Exchange& exchange) { access_log_->write(exchange); };
  // The size of a fresh start is taken before any worker runs, or an early request's leak would pass for part of it.
  alloc::purge();
  reporter_.observe(observe(alloc::Detail::pages));
  watchdog_.emplace(context_, settings_, static_cast<Ward&>(*this), *supervisor_, reporter_, record_.watchdog);
  alloc::charge_new_threads_to_app();
  crew_.emplace(std::move(equipment), std::move(record_.parked));
}

void Daemon::make_handlers(http::Service& service, net::ClientLedger& clients) {
  const auto keep = [&service](auto handler) { return service.all_handlers.emplace_back(std::move(handler)).get(); };
  http::Handler* site = keep(handlers::make_site_handler(settings_, *supervisor_, *this));
  if (hosted_.make_handler) site = keep(hosted_.make_handler(settings_, *site));
  if (settings_.limits.client_requests_per_second > 0)
    site = keep(handlers::make_rate_limit(settings_, clients, *site));
  service.handlers = {secure_site_ ? keep(secure_site_->make_plain_handler(*site)) : site, site,
                      keep(handlers::make_admin_handler(settings_, *this)),
                      keep(handlers::make_control_handler(*this))};
}

void Daemon::revive(os::Descriptor socket, Entrance entrance, std::uint32_t events) {
  if (entrance == Entrance::secure_site) {
    if (!secure_site_) throw std::runtime_error{"TLS has been turned off"};
    return secure_site_->accept(std::move(socket), events);
  }
  std::optional<alloc::ReserveScope> reserve;
  if (entrance >= Entrance::admin) reserve.emplace();
  http1::serve(std::make_unique<net::Stream>(std::move(socket), events), {.entrance = entrance});
}

void Daemon::announce() {
  const alloc::Figures memory = alloc::measure();
  const std::uint64_t outside = memory.code_bytes + memory.stack_bytes + memory.allocator_bytes;
  log::info("memory: {} cap{} - {} code and stacks - {} reserve - {} heap = {} free; the watchdog acts below {}",
            format_size(memory.cap_bytes), settings_.memory_is_automatic ? " (auto)" : "", format_size(outside),
            format_size(memory.reserve_bytes), format_size(memory.used_bytes - outside - memory.reserve_bytes),
            format_size(memory.free_bytes), format_size(memory.min_free_bytes));
  announce_listeners(record_.listeners);
  const std::size_t workers = crew_->workers().size();
  log::info("ready, with {} worker{}", workers, workers == 1 ? "" : "s");
}

void Daemon::await_signals() {
  signal_pipe_.async_wait(asio::posix::descriptor_base::wait_read, [this](auto /*error*/) {
    await_signals();
    const Signals::Set taken = signals_.take();
    if (taken[SIGUSR1]) log::lines(log::Level::info, report::render_room(reporter_.to_json(snapshot())));
    if (taken[SIGTERM] || taken[SIGINT]) return stop();
    if (taken[SIGHUP]) reload({});
    if (taken[SIGUSR2]) restart_as_is("it was sent SIGUSR2", false);
  });
}

void Daemon::ping_systemd() {
  const auto interval = systemd::ping_interval();
  if (!interval) return;
  // Sent by way of every worker, so that one stuck in a handler for good gets the service restarted.
  const std::shared_ptr<void> ping{nullptr, [](void* /*unused*/) { systemd::notify("WATCHDOG=1"); }};
  for (net::Worker* worker : crew_->workers()) worker->post([ping] {});
  ping_timer_.expires_after(*interval);
  ping_timer_.async_wait([this](auto /*error*/) { ping_systemd(); });
}

void Daemon::reap_children() {
  roster_.reap();
  defers_handshakes_ = roster_.is_piling_up();
  if (roster_.entries().empty()) return;
  reap_timer_.expires_after(http::Scheduler::tick);
  reap_timer_.async_wait([this](auto /*error*/) { reap_children(); });
}

void Daemon::stop() {
  if (std::exchange(is_stopping_, true)) {
    log::info("stopping now");
    if (stop_timer_.cancel() > 0) await_last_connection({});
    return;
  }
  log::info("stopping; transfers have {} to finish, or until a second signal",
            config::format_duration(settings_.stop_timeout));
  systemd::notify("STOPPING=1");
  audition_.reset();
  crew_->stop();
  close_listeners(std::exchange(record_.listeners, {}));
  roster_.ask_all_to_stop();
  await_last_connection(http::Clock::now() + settings_.stop_timeout);
}

void Daemon::await_last_connection(http::Clock::time_point deadline) {
  roster_.reap();
  stop_timer_.expires_after(10ms);
  stop_timer_.async_wait([this, deadline, had_finishers = !roster_.entries().empty()](auto cancelled) {
    if (cancelled) return;
    // The wait since the last finisher went gives what it sent home time to be counted.
    const bool is_open = std::ranges::any_of(crew_->workers(), [](auto* worker) { return worker->census().open > 0; });
    if ((is_open || had_finishers) && http::Clock::now() < deadline) return await_last_connection(deadline);
    while (!roster_.entries().empty()) roster_.end_one();
    supervisor_->stop([this] { exit(); });
  });
}

void Daemon::exit() {
  try {
    if (hosted_.save_state) {
      static_cast<void>(crew_->freeze());
      hosted_.save_state();
    }
  } catch (const std::exception& error) {
    log::error("{}", error.what());
  }
  log::info("stopped");
  log::Outlet::flush_all();
  std::fflush(nullptr);
  ::_exit(0);
}

}  // namespace headroom::daemon
