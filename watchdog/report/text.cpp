#include <algorithm>
#include <array>
#include <ctime>

#include <fmt/core.h>

#include "config/units.hpp"
#include "watchdog/report/views.hpp"

namespace headroom::report {
namespace {

constexpr std::size_t line_max_columns = 100;
constexpr std::size_t bar_columns = 60;

/// Parameters of the terminal's "select graphic rendition".
constexpr std::string_view plain;
constexpr std::string_view bold = "1";
constexpr std::string_view red = "31";
constexpr std::string_view green = "32";
constexpr std::string_view yellow = "1;33";

constexpr auto account_meanings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"libraries", "start-up, the watchdog, and whatever nobody claimed"},
    {"connections", "requests in flight and their buffers"},
    {"tls", "keys, handshakes and sessions"},
    {"file cache", "given up when memory is short"},
    {"app", "a C++ app's memory, and plain malloc on workers"},
    {"code", "the program and its libraries, as far as they are in RAM"},
    {"stacks", "thread stacks, static data, and what was mapped without the heap"},
    {"allocator", "the allocator's own records"},
    {"reserve", "kept back to refuse, report and restart with"},
    {"sockets", "the kernel's buffers for connections"},
    {"apps", "every process of every app, swap included"},
    {"finishers", "completing transfers from before a restart"},
    {"helpers", "the certificate client, or a reload's check"},
});

class Page {
 public:
  explicit Page(Colour colour) : colour_{colour} {}

  /// Names and reasons come from outside, and must not steer the terminal.
  void line(std::string text, std::string_view style = plain) {
    std::ranges::replace_if(
        text, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
    text.erase(text.find_last_not_of(' ') + 1);
    text_ += colour_ == Colour::yes && !style.empty() ? fmt::format("\x1b[{}m{}\x1b[0m\n", style, text) : text + '\n';
  }

  void gap() { text_ += '\n'; }

  void heading(std::string_view title, std::string_view first = {}, std::string_view second = {},
               std::string_view third = {}) {
    gap();
    line(fmt::format("{:<24}{:>8}{:>8}{:>8}", title, first, second, third), bold);
  }

  void row(std::string_view name, std::string_view first, std::string_view second, std::string_view note) {
    line(fmt::format("  {:<21} {:>8}{:>8}  {}", name, first, second, note));
  }

  void paragraph(std::string_view text, std::string_view style) {
    gap();
    while (!text.empty()) {
      const auto end =
          std::min(text.size() > line_max_columns ? text.rfind(' ', line_max_columns) : text.size(), text.size());
      line(std::string{text.substr(0, end)}, style);
      text.remove_prefix(std::min(end + 1, text.size()));
    }
  }

  [[nodiscard]] std::string take() { return std::move(text_); }

 private:
  Colour colour_;
  std::string text_;
};

std::string counted(Node count, std::string_view noun) {
  return fmt::format("{} {}{}", count.integer(), noun, count.integer() == 1 ? "" : "s");
}

std::string format_time(Node unix_seconds) {
  const std::time_t time = unix_seconds.integer();
  std::tm parts{};
  std::array<char, 32> text{};
  if (::gmtime_r(&time, &parts) == nullptr) return {};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %T UTC", &parts)};
}

void write_budget(Page& page, Node memory) {
  page.line(fmt::format("Cap {}: {} used, {} free. The watchdog acts when less than {} is free.",
                        memory["cap_bytes"].as_size(), memory["used_bytes"].as_size(), memory["free_bytes"].as_size(),
                        memory["min_free_bytes"].as_size()));
  const auto columns = [&memory](std::string_view key) {
    const double share = memory[key].number() / std::max(1.0, memory["cap_bytes"].number());
    return static_cast<std::size_t>(std::clamp(share, 0.0, 1.0) * bar_columns);
  };
  std::string bar(columns("used_bytes"), '#');
  bar.resize(bar_columns, '.');
  bar.insert(bar_columns - columns("min_free_bytes"), "|");
  page.line('[' + bar + ']', memory["free_bytes"].number() < memory["min_free_bytes"].number() ? red : green);
}

void write_accounts(Page& page, Node memory) {
  for (const bool in_heap : {true, false}) {
    page.heading(in_heap ? "In the heap" : "Outside the heap", "used", in_heap ? "live" : "");
    for (const Node account : memory["accounts"].items()) {
      if ((account["kind"].text() == "heap") != in_heap || account["used_bytes"].integer() == 0) continue;
      const std::string_view name = account["name"].text();
      const auto* meaning = std::ranges::find_if(account_meanings, [name](auto entry) { return entry.first == name; });
      page.row(name, account["used_bytes"].as_size(), in_heap ? account["live_bytes"].as_size() : "",
               meaning == account_meanings.end() ? "" : meaning->second);
    }
  }
}

void write_process(Page& page, Node memory) {
  page.heading("This process");
  page.row("reserved", memory["reserved_bytes"].as_size(), "", "addresses set aside, which cost nothing");
  page.row("resident", memory["resident_bytes"].as_size(), "", "in RAM now, code included: what ps shows");
  page.row("mapped", memory["mapped_bytes"].as_size(), "", "pages that the heap has taken from the system");
  page.row("live", memory["live_bytes"].as_size(), "", "the part of those that is allocated and not yet freed");
}

void write_apps(Page& page, Node apps) {
  for (const Node app : apps.items()) {
    std::string summary =
        fmt::format("App {}: {}, {}", app["name"].text(), app["state"].text(), app["used_bytes"].as_size());
    if (app["start_bytes"].integer() > 0) summary += fmt::format(" ({} at its start)", app["start_bytes"].as_size());
    if (app["limit_bytes"].exists()) summary += fmt::format(", limit {}", app["limit_bytes"].as_size());
    page.gap();
    page.line(fmt::format("{}, {}", summary, counted(app["restarts"], "restart")),
              app["state"].text() == "failed" ? red : bold);

    const auto processes = app["processes"].items();
    if (!processes.empty()) page.line(fmt::format("  {:<22}{:>8}{:>8}{:>8}", "process", "code", "heap", "swap"));
    for (const Node process : processes) {
      page.row(fmt::format("{} {}", process["pid"].integer(), process["name"].text()), process["code_bytes"].as_size(),
               process["heap_bytes"].as_size(), fmt::format("{:>6}", process["swap_bytes"].as_size()));
    }
  }
}

void write_finishers(Page& page, Node finishers) {
  if (!finishers.items().empty()) page.heading("Finishers", "used");
  for (const Node finisher : finishers.items()) {
    page.row(fmt::format("pid {}", finisher["pid"].integer()), finisher["used_bytes"].as_size(), "",
             fmt::format("{} of generation {}, for {}", counted(finisher["connections"], "connection"),
                         finisher["generation"].integer(), finisher["age_seconds"].as_duration()));
  }
}

void write_growth(Page& page, Node growths) {
  page.heading("Growth", "start", "since");
  for (const Node growth : growths.items()) {
    const Node rate = growth["bytes_per_hour"];
    page.row(growth["app"].exists() ? growth["app"].text() : "the server's heap", growth["start_bytes"].as_size(),
             (growth["grown_bytes"].integer() < 0 ? "" : "+") + growth["grown_bytes"].as_size(),
             fmt::format("in {}{}", growth["age_seconds"].as_duration(),
                         rate.integer() > 0 ? fmt::format(", lately {} an hour", rate.as_size()) : ""));
  }
}

void write_sites(Page& page, Node sites) {
  if (!sites.items().empty()) page.heading("Allocated by (sampled)", "live");
  for (const Node site : sites.items()) {
    page.row(site["owner"].text(), site["live_bytes"].as_size(), "", site["function"].text());
  }
}

void write_suspects(Page& page, Node suspects) {
  if (!suspects.items().empty()) page.heading("Suspects", "holds");
  for (const Node suspect : suspects.items()) {
    std::string note{suspect["name"].text()};
    if (suspect["app"].exists()) note += fmt::format(" of {}", suspect["app"].text());
    if (suspect["library"].exists()) note += fmt::format(" in {}", suspect["library"].text());
    if (const Node each = suspect["bytes_per_request"]; each.exists())
      note += fmt::format(", {} a request", each.as_size());
    if (suspect["is_estimate"].is_true()) note += " (estimate)";
    page.row(suspect["kind"].text(), suspect["bytes"].as_size(), "", note);
  }
}

std::string describe_cost(Node restart) {
  if (restart["failure"].exists()) return fmt::format("The new copy did not start: {}", restart["failure"].text());
  const std::int64_t lost = restart["lost_requests"].integer();
  return fmt::format("Requests waited up to {:.1f} ms, and {} {} lost.", restart["pause_ms"].number(),
                     lost == 0 ? "none" : std::to_string(lost), lost > 1 ? "were" : "was");
}

void write_service(Page& page, Node stats) {
  page.gap();
  page.line(fmt::format("{} open, {} idle. {} so far, {} shed.", counted(stats["connections"]["open"], "connection"),
                        stats["connections"]["idle"].integer(), counted(stats["requests"]["total"], "request"),
                        stats["requests"]["shed"].integer()));
  const Node restarts = stats["restarts"];
  if (const Node last = restarts["last"]; last.exists()) {
    const std::chrono::seconds ago{stats["uptime_seconds"].integer() - last["uptime_seconds"].integer()};
    page.line(fmt::format("{}, the last {} ago: {}", counted(restarts["total"], "restart"),
                          config::format_duration(std::max(ago, std::chrono::seconds{1})), last["reason"].text()));
  }
  if (restarts["failure"].exists())
    page.line(fmt::format("The last attempt to restart failed: {}", restarts["failure"].text()), red);
  for (const Node certificate : stats["certificates"].items()) {
    const auto names = certificate["names"].items();
    if (!certificate["error"].exists() || names.empty()) continue;
    page.line(fmt::format("Certificate for {}: {}", names.front().text(), certificate["error"].text()), red);
  }
}

}  // namespace

std::string render_room(Node stats, Colour colour) {
  Page page{colour};
  page.line(fmt::format("Headroom {}: pid {}, generation {}, up {}", stats["version"].text(), stats["pid"].integer(),
                        stats["generation"].integer(), stats["uptime_seconds"].as_duration()),
            bold);
  write_budget(page, stats["memory"]);
  write_accounts(page, stats["memory"]);
  write_process(page, stats["memory"]);
  write_apps(page, stats["apps"]);
  write_finishers(page, stats["finishers"]);
  write_growth(page, stats["growth"]);
  write_sites(page, stats["allocation_sites"]);
  write_suspects(page, stats["suspects"]);
  write_service(page, stats);
  page.paragraph(stats["conclusion"].text(), stats["suspects"].items().empty() ? bold : yellow);
  return page.take();
}

std::string render_restart(Node report, Colour colour) {
  Page page{colour};
  page.line(fmt::format("{} restarted at {}", report["app"].exists() ? report["app"].text() : "The server",
                        format_time(report["unix_seconds"])),
            bold);
  page.line(fmt::format("Why: {}", report["reason"].text()));
  page.line(describe_cost(report));
  page.heading("Just before");
  write_budget(page, report["memory"]);
  write_accounts(page, report["memory"]);
  write_apps(page, report["apps"]);
  write_growth(page, report["growth"]);
  write_sites(page, report["allocation_sites"]);
  write_suspects(page, report["suspects"]);
  page.paragraph(report["conclusion"].text(), report["had_grown"].is_true() ? yellow : bold);
  return page.take();
}

}  // namespace headroom::report
