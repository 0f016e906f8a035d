#include <initializer_list>

#include <fmt/core.h>

#include "watchdog/report/views.hpp"

namespace headroom::report {
namespace {

constexpr double microseconds_per_second = 1e6;

using Labels = std::initializer_list<std::pair<std::string_view, std::string_view>>;

/// Prometheus's text format. A family is announced with its first sample, so one that has none is left out.
class Exposition {
 public:
  /// The name chooses the type, as Prometheus's conventions have it.
  Exposition& family(std::string_view name, std::string_view help) {
    return family(name, help, name.ends_with("_total") ? "counter" : "gauge");
  }

  Exposition& family(std::string_view name, std::string_view help, std::string_view type) {
    name_ = name;
    announcement_ = fmt::format("# HELP headroom_{0} {1}\n# TYPE headroom_{0} {2}\n", name, help, type);
    return *this;
  }

  void sample(Node value, Labels labels = {}) {
    if (value.exists()) sample(value.number(), labels);
  }

  void sample(double value, Labels labels = {}, std::string_view suffix = {}) {
    text_ += fmt::format("{}headroom_{}{}", std::exchange(announcement_, {}), name_, suffix);
    char separator = '{';
    for (const auto& [label, text] : labels) {
      text_ += fmt::format("{}{}=\"", std::exchange(separator, ','), label);
      for (const char letter : text) {
        if (letter == '\\' || letter == '"' || letter == '\n') text_ += '\\';
        text_ += letter == '\n' ? 'n' : letter;
      }
      text_ += '"';
    }
    text_ += fmt::format("{} {}\n", labels.size() == 0 ? "" : "}", value);
  }

  /// A sample of `key` for each item of a list, labelled with the item's name.
  void sample_each(Node list, std::string_view label, std::string_view key) {
    for (const Node item : list.items()) sample(item[key], {{label, item["name"].text()}});
  }

  [[nodiscard]] std::string take() { return std::move(text_); }

 private:
  std::string_view name_;
  std::string announcement_;
  std::string text_;
};

void write_memory(Exposition& out, Node memory) {
  out.family("memory_cap_bytes", "The budget.").sample(memory["cap_bytes"]);
  out.family("memory_used_bytes", "What is charged to the budget.").sample(memory["used_bytes"]);
  out.family("memory_free_bytes", "What is left of the budget.").sample(memory["free_bytes"]);
  out.family("memory_min_free_bytes", "The watchdog acts when less is free.").sample(memory["min_free_bytes"]);
  out.family("memory_resident_bytes", "The server process's RSS.").sample(memory["resident_bytes"]);
  out.family("memory_live_bytes", "Heap blocks not yet freed.").sample(memory["live_bytes"]);
  out.family("memory_account_bytes", "The parts of the used memory.");
  for (const Node account : memory["accounts"].items()) {
    out.sample(account["used_bytes"], {{"account", account["name"].text()}, {"kind", account["kind"].text()}});
  }
  out.family("refused_allocations_total", "Allocations refused at the cap.").sample(memory["refused_allocations"]);
  out.family("shedding", "1 while new requests get 503 for lack of memory.")
      .sample(memory["is_shedding"].is_true() ? 1 : 0);
}

void write_latency(Exposition& out, Node latency) {
  out.family("request_duration_seconds", "Time until a response begins.", "histogram");
  const auto bounds = latency["bounds_us"].items();
  double responses = 0;
  for (std::size_t bucket = 0; const Node count : latency["counts"].items()) {
    responses += count.number();
    const std::string bound =
        bucket < bounds.size() ? fmt::format("{}", bounds[bucket++].number() / microseconds_per_second) : "+Inf";
    out.sample(responses, {{"le", bound}}, "_bucket");
  }
  out.sample(latency["sum_us"].number() / microseconds_per_second, {}, "_sum");
  out.sample(responses, {}, "_count");
}

void write_traffic(Exposition& out, Node connections, Node requests) {
  out.family("connections_open", "Open connections.").sample(connections["open"]);
  out.family("connections_idle", "Open connections without a request.").sample(connections["idle"]);
  out.family("connections_total", "Connections accepted.").sample(connections["total"]);
  out.family("requests_total", "Requests received.").sample(requests["total"]);
  out.family("sent_body_bytes_total", "Bytes of response bodies.").sample(requests["sent_body_bytes"]);
  out.family("responses_total", "Responses by class of status.");
  for (const auto& [status, count] : requests["responses"].members()) out.sample(count, {{"class", status}});
  out.family("refusals_total", "Requests and connections turned away or cut off.");
  for (const auto& [reason, count] : requests["refused"].members()) out.sample(count, {{"reason", reason}});
  write_latency(out, requests["latency"]);
}

void write_apps(Exposition& out, Node apps) {
  out.family("app_used_bytes", "An app's processes, swap included.").sample_each(apps, "app", "used_bytes");
  out.family("app_start_bytes", "An app's size when it first answered.").sample_each(apps, "app", "start_bytes");
  out.family("app_limit_bytes", "An app's own limit.").sample_each(apps, "app", "limit_bytes");
  out.family("app_restarts_total", "Restarts of an app.").sample_each(apps, "app", "restarts");
  out.family("app_state", "1 for the state that an app is in.");
  for (const Node app : apps.items()) out.sample(1, {{"app", app["name"].text()}, {"state", app["state"].text()}});
}

void write_restarts(Exposition& out, Node restarts) {
  out.family("restarts_total", "Restarts and reloads of the server.").sample(restarts["total"]);
  out.family("restart_failed", "1 if the last restart or reload failed.").sample(restarts["failure"].exists() ? 1 : 0);
  out.family("next_restart_seconds", "Expected time to the next restart or recycle.")
      .sample(restarts["next_in_seconds"]);
  if (const Node pause = restarts["last"]["pause_ms"]; pause.exists()) {
    out.family("last_restart_pause_seconds", "How long requests waited.").sample(pause.number() / 1000);
  }
}

void write_certificates(Exposition& out, Node certificates) {
  const auto sample_each = [&](auto value_of) {
    // Two certificates may have one name, with keys of different kinds.
    for (int index = 0; const Node certificate : certificates.items()) {
      const auto names = certificate["names"].items();
      out.sample(value_of(certificate),
                 {{"name", names.empty() ? "" : names[0].text()}, {"index", std::to_string(index++)}});
    }
  };
  out.family("certificate_expiry_timestamp_seconds", "When a certificate expires; 0 while there is none.");
  sample_each([](Node certificate) { return certificate["expires_unix_seconds"].number(); });
  out.family("certificate_failed", "1 if the last attempt to obtain a certificate failed.");
  sample_each([](Node certificate) { return certificate["error"].exists() ? 1.0 : 0.0; });
}

}  // namespace

std::string render_metrics(Node stats) {
  Exposition out;
  out.family("build_info", "The running version.").sample(1, {{"version", stats["version"].text()}});
  out.family("uptime_seconds", "Time since the first start.").sample(stats["uptime_seconds"]);
  out.family("dropped_log_lines_total", "Log lines that nobody read in time.").sample(stats["dropped_log_lines"]);
  out.family("finishers", "Processes completing transfers from before a restart.")
      .sample(static_cast<double>(stats["finishers"].items().size()));
  out.family("route_kept_bytes", "What a C++ route has allocated and not freed.")
      .sample_each(stats["routes"], "route", "kept_bytes");
  write_memory(out, stats["memory"]);
  write_traffic(out, stats["connections"], stats["requests"]);
  write_restarts(out, stats["restarts"]);
  write_apps(out, stats["apps"]);
  write_certificates(out, stats["certificates"]);
  return out.take();
}

}  // namespace headroom::report
