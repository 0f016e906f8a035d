#include <algorithm>
#include <optional>

#include <fmt/core.h>

#include "watchdog/report/views.hpp"

namespace headroom::report {
namespace {

/// Before this, the lack of a trend says nothing.
constexpr double trend_min_seconds = 60;

/// The largest suspect of this kind in an app, or in the daemon if `app` is empty.
std::optional<Node> first_suspect(Node suspects, std::string_view app, std::string_view kind) {
  for (const Node suspect : suspects.items()) {
    if (suspect["app"].text() == app && suspect["kind"].text() == kind) return suspect;
  }
  return std::nullopt;
}

std::string explain_app(Node growth, Node suspects) {
  const auto route = first_suspect(suspects, growth["app"].text(), "route");
  if (!route && growth["has_few_samples"].is_true()) return "; too few samples have had requests to name a route yet.";
  if (!route) return "; no route stands out.";
  return fmt::format("; the growth follows {}, about {} a request (an estimate).", (*route)["name"].text(),
                     (*route)["bytes_per_request"].as_size());
}

std::string explain_daemon(Node suspects) {
  std::string text;
  if (const auto route = first_suspect(suspects, {}, "route")) {
    text = fmt::format("; {} has kept {}, about {} a request", (*route)["name"].text(), (*route)["bytes"].as_size(),
                       (*route)["bytes_per_request"].as_size());
  } else if (const auto account = first_suspect(suspects, {}, "account")) {
    text =
        fmt::format("; {} of that is in the account \"{}\"", (*account)["bytes"].as_size(), (*account)["name"].text());
  }
  if (const auto function = first_suspect(suspects, {}, "function")) {
    const Node site = *function;
    text += fmt::format("; the most was allocated by {}", site["name"].text());
    text += site["library"].exists() ? fmt::format(" in {}", site["library"].text()) : ", in the app's own code";
    if (site["caller"].exists()) text += fmt::format(", called from {}", site["caller"].text());
  }
  return text + '.';
}

std::string explain_rest(Node stats) {
  const Node memory = stats["memory"];
  std::string text = fmt::format("Nothing has grown much since it started, and {} of {} is free.",
                                 memory["free_bytes"].as_size(), memory["cap_bytes"].as_size());
  // Just after a restart the figures are clean, and the answer lies in what came before.
  Node last = stats["restarts"]["last"];
  for (const Node app : stats["apps"].items()) {
    const Node recycle = app["last_restart"];
    if (recycle["uptime_seconds"].number() >= last["uptime_seconds"].number() && recycle.exists()) last = recycle;
  }
  if (last["had_grown"].is_true()) text += fmt::format(" Before the last restart: {}", last["conclusion"].text());
  return text;
}

std::string explain_memory(Node stats) {
  if (stats["memory"]["is_shedding"].is_true()) {
    return fmt::format("The budget is spent, with {} connections open, and new requests get 503 until there is room.",
                       stats["connections"]["open"].integer());
  }
  auto growers = stats["growth"].items();
  std::erase_if(growers, [](Node growth) { return !growth["has_grown"].is_true(); });
  if (growers.empty()) return explain_rest(stats);

  const Node largest = std::ranges::max(growers, {}, [](Node growth) { return growth["grown_bytes"].number(); });
  std::string text = explain_growth(largest, stats["suspects"]);
  const Node next = stats["restarts"]["next_in_seconds"];
  if (next.integer() > 0) {
    text += fmt::format(" At this rate the next restart is in about {}.", next.as_duration());
  } else if (!next.exists() && stats["suspects"].items().empty() &&
             largest["age_seconds"].number() >= trend_min_seconds) {
    text += " It is not growing steadily now.";
  }
  return text;
}

/// What is wrong already, whether or not anything grows. Each sentence is followed by a space.
std::string explain_trouble(Node stats) {
  const Node memory = stats["memory"];
  const std::int64_t usable_bytes = memory["cap_bytes"].integer() - memory["min_free_bytes"].integer();
  std::string text;
  for (const Node app : stats["apps"].items()) {
    const std::string_view name = app["name"].text();
    if (const std::string_view cause = app["failure"].text(); !cause.empty()) {
      text += fmt::format("{} has failed: {}{} ", name, cause, cause.ends_with('.') ? "" : ".");
    } else if (app["state"].text() == "starting") {
      text += fmt::format("{} is still starting, and has not answered yet. ", name);
    } else if (app["start_bytes"].integer() > usable_bytes) {
      text += fmt::format("{} needs {} just to start, so raise --memory. ", name, app["start_bytes"].as_size());
    }
  }
  if (memory["used_bytes"].integer() > memory["cap_bytes"].integer()) {
    text += fmt::format("{} is in use, which is over the cap. ", memory["used_bytes"].as_size());
  }
  return text;
}

}  // namespace

std::string explain_growth(Node growth, Node suspects) {
  const std::string_view app = growth["app"].text();
  const std::string_view subject = app.empty() ? "The server's heap" : app;
  if (!growth["has_grown"].is_true()) return fmt::format("{} had not grown much since it started.", subject);
  return fmt::format("{} grew {} in {}{}", subject, growth["grown_bytes"].as_size(),
                     growth["age_seconds"].as_duration(),
                     app.empty() ? explain_daemon(suspects) : explain_app(growth, suspects));
}

std::string conclude(Node stats) {
  return explain_trouble(stats) + explain_memory(stats);
}

}  // namespace headroom::report
