#include "server/tls/renewal.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <utility>

#include <nlohmann/json.hpp>

#include "config/units.hpp"
#include "log/log.hpp"
#include "os/descriptor.hpp"
#include "os/file.hpp"
#include "os/process.hpp"
#include "server/http/response.hpp"
#include "server/tls/acme_client.hpp"
#include "watchdog/apps/events.hpp"

namespace headroom::tls {
namespace {

using namespace std::chrono_literals;
using nlohmann::json;
using std::chrono::seconds;

/// A run takes about ten seconds.
constexpr seconds run_max = 5min;
/// Timers run on the monotonic clock and certificates on the wall's, which can be set or suspended.
constexpr seconds sleep_max = 1h;

/// Runs on across exec.
seconds monotonic_time() noexcept {
  return std::chrono::floor<seconds>(std::chrono::steady_clock::now().time_since_epoch());
}

struct Domain {
  std::string name;
  std::shared_ptr<const Certificate> certificate;
  bool is_from_another_ca = false;
  int failures = 0;
  seconds retry_at{0};
  std::string error;

  [[nodiscard]] seconds time_until_due() const noexcept {
    const seconds until_retry = retry_at - monotonic_time();
    if (!certificate || is_from_another_ca) return until_retry;
    return std::max(until_retry, renewal_time(certificate->begins(), certificate->expires()) - wall_time());
  }
};

}  // namespace

WallTime renewal_time(WallTime begins, WallTime expires) noexcept {
  return expires - (expires - begins) / 3;
}

seconds retry_delay(int failures, seconds lifetime) noexcept {
  // Let's Encrypt allows five failures an hour for a name. These come after 0, 1, 5, 21 and 85 minutes.
  constexpr seconds longest = 6h;
  seconds delay = lifetime > 0s ? std::clamp<seconds>(lifetime / 30, 1s, 1min) : 1min;
  for (int count = 1; count < failures && delay < longest; ++count) delay *= 4;
  return std::min(delay, longest);
}

class Renewal::State {
 public:
  State(boost::asio::io_context& context, const config::Settings& settings, const json& carried, bool is_reload,
        std::function<void()> on_change)
      : context_{context}, settings_{settings}, on_change_{std::move(on_change)} {
    const json record = carried.is_object() ? carried : json::object();
    const json pasts = record.value("domains", json::object());
    for (const std::string& name : settings.tls.domains) {
      Domain& domain = domains.emplace_back(Domain{.name = name});
      load(domain);
      const json past = pasts.value(name, json::object());
      domain.failures = past.value("failures", 0);
      domain.retry_at = seconds{is_reload ? 0 : past.value("retry_at_seconds", std::int64_t{0})};
      domain.error = past.value("error", "");
    }
    if (record.contains("client")) adopt(record.at("client"));
    plan();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { end_client(); }

  [[nodiscard]] json hand_over() const {
    json record = json::object();
    for (const Domain& domain : domains) {
      record["domains"][domain.name] = {
          {"failures", domain.failures}, {"retry_at_seconds", domain.retry_at.count()}, {"error", domain.error}};
    }
    if (client != 0) {
      record["client"] = {{"pid", client},
                          {"domain", served_->name},
                          {"directory", settings_.tls.acme_directory},
                          {"deadline_seconds", deadline_.count()}};
    }
    return record;
  }

  std::vector<Domain> domains;
  pid_t client = 0;

 private:
  [[nodiscard]] std::string folder() const { return settings_.state_dir + "/certificates"; }
  [[nodiscard]] std::string file_of(const Domain& domain) const { return folder() + "/" + domain.name + ".pem"; }
  [[nodiscard]] std::string ca_line() const { return "\nacme_directory: " + settings_.tls.acme_directory + "\n"; }

  void load(Domain& domain) const {
    const std::string file = file_of(domain);
    if (::access(file.c_str(), F_OK) != 0) return;
    try {
      domain.certificate = std::make_shared<Certificate>(Pem::read({file, file}));
      // As when a user has tried a staging CA first. The old certificate serves until the new one is there.
      domain.is_from_another_ca = domain.certificate->pem().chain.find(ca_line()) == std::string::npos;
    } catch (const config::Error& error) {
      log::warning("{}; obtaining another", error.what());
    }
  }

  /// The key and the chain share a file, so that one rename replaces both. PEM readers skip the lines before them.
  void store(Domain& domain, const Pem& issued) const {
    const std::string file = file_of(domain);
    const std::string text = "version: 1" + ca_line() + issued.key + issued.chain;
    auto certificate = std::make_shared<Certificate>(Pem{{file, file}, text, text});
    if (certificate->match(domain.name) == Certificate::Match::none) {
      throw std::runtime_error{"the CA issued one for another name"};
    }
    ::mkdir(folder().c_str(), 0700);
    os::replace_file(file, text, 0600, os::Sync::yes);
    domain.certificate = std::move(certificate);
    domain.is_from_another_ca = false;
  }

  void adopt(const json& record) {
    const pid_t pid = record.value("pid", 0);
    if (pid <= 0) return;
    const auto domain = std::ranges::find(domains, record.value("domain", ""), &Domain::name);
    if (domain == domains.end() || record.value("directory", "") != settings_.tls.acme_directory) {
      end_acme_client(pid);
      return;
    }
    served_ = &*domain;
    deadline_ = seconds{record.value("deadline_seconds", std::int64_t{0})};
    attempt([&] { watch(pid); });
  }

  void watch(pid_t pid) {
    client = pid;
    client_handle_ = os::watch_process(pid);
    client_exit_.emplace(context_, client_handle_.get()).when_readable([this] { step(&State::finish); });
  }

  void plan() {
    if (domains.empty()) return;
    seconds wait = sleep_max;
    for (const Domain& domain : domains) wait = std::min(wait, domain.time_until_due());
    timer_.ring_by(apps::Clock::now() + (client != 0 ? deadline_ - monotonic_time() : wait));
  }

  void step(void (State::*work)()) {
    attempt([&] { (this->*work)(); });
    plan();
  }

  void on_timer() {
    if (client != 0) {
      if (monotonic_time() < deadline_) return;
      throw std::runtime_error{"dehydrated took too long: " + explain_acme_failure(settings_)};
    }
    served_ = &*std::ranges::min_element(domains, {}, &Domain::time_until_due);
    if (served_->time_until_due() > 0s) return;
    log::info("asking {} for a certificate for {}", settings_.tls.acme_directory, served_->name);
    deadline_ = monotonic_time() + run_max;
    watch(start_acme_client(settings_, served_->name));
  }

  bool end_client() noexcept {
    client_exit_.reset();
    client_handle_.close();
    return client != 0 && end_acme_client(std::exchange(client, 0));
  }

  void finish() {
    if (!end_client()) throw std::runtime_error{explain_acme_failure(settings_)};
    Domain& domain = *served_;
    store(domain, take_acme_result(settings_, domain.name));
    on_change_();
    // Counting this as a success would ask for certificates without pause.
    if (domain.time_until_due() <= 0s) throw std::runtime_error{"the new one is due for renewal; is the clock right?"};
    domain.failures = 0;
    domain.error.clear();
    log::info("{} has a new certificate, valid until {}", domain.name,
              http::format_date(domain.certificate->expires().time_since_epoch().count()));
  }

  /// Whatever goes wrong is a failure of the domain being served.
  void attempt(const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      end_client();
      Domain& domain = *served_;
      const auto& old = domain.certificate;
      const seconds delay = retry_delay(++domain.failures, old ? old->expires() - old->begins() : 0s);
      domain.retry_at = monotonic_time() + delay;
      domain.error = error.what();
      log::error("cannot obtain a certificate for {}: {}; trying again in {}", domain.name, domain.error,
                 config::format_duration(delay));
    }
  }

  boost::asio::io_context& context_;
  const config::Settings& settings_;
  std::function<void()> on_change_;
  apps::Timer timer_{context_, [this] { step(&State::on_timer); }};
  os::Descriptor client_handle_;
  std::optional<apps::Watch> client_exit_;
  Domain* served_ = nullptr;
  seconds deadline_{0};
};

Renewal::Renewal(boost::asio::io_context& context, const config::Settings& settings, const json& carried,
                 bool is_reload, std::function<void()> on_change)
    : state_{std::make_unique<State>(context, settings, carried, is_reload, std::move(on_change))} {}

Renewal::~Renewal() = default;

Certificates Renewal::certificates() const {
  Certificates obtained;
  for (const Domain& domain : state_->domains) {
    if (domain.certificate) obtained.push_back(domain.certificate);
  }
  return obtained;
}

std::vector<report::Certificate> Renewal::report() const {
  std::vector<report::Certificate> entries;
  for (const Domain& domain : state_->domains) {
    const WallTime expires = domain.certificate ? domain.certificate->expires() : WallTime{};
    entries.push_back({{domain.name}, true, expires.time_since_epoch().count(), domain.error});
  }
  return entries;
}

pid_t Renewal::client() const noexcept {
  return state_->client;
}

json Renewal::hand_over() const {
  return state_->hand_over();
}

}  // namespace headroom::tls
