#include "watchdog/report/document.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "config/units.hpp"

namespace headroom::report {
namespace {

using nlohmann::json;

/// These keep the document within the reserve, however many routes or processes there are. The largest are listed.
constexpr std::size_t routes_max = 20;
constexpr std::size_t processes_max = 32;

template <class Item, class Size>
std::vector<const Item*> largest(const std::vector<Item>& items, std::size_t count, Size size_of) {
  std::vector<const Item*> chosen;
  chosen.reserve(items.size());
  for (const Item& item : items) chosen.push_back(&item);
  std::ranges::sort(chosen, std::greater{}, [&](const Item* item) { return size_of(*item); });
  chosen.resize(std::min(chosen.size(), count));
  return chosen;
}

template <class Child>
std::uint64_t used_by(const std::vector<Child>& children) {
  return std::accumulate(children.begin(), children.end(), std::uint64_t{0},
                         [](std::uint64_t sum, const Child& child) { return sum + child.used_bytes; });
}

json describe_memory(const Snapshot& snapshot) {
  const alloc::Figures& figures = snapshot.memory;
  json accounts = json::array();
  std::uint64_t used_bytes = 0;
  const auto add = [&](std::string_view name, std::string_view kind, std::uint64_t bytes) -> json& {
    used_bytes += bytes;
    return accounts.emplace_back(json{{"name", name}, {"kind", kind}, {"used_bytes", bytes}});
  };

  std::uint64_t live_bytes = 0;
  for (const alloc::AccountFigures& account : figures.accounts) {
    if (account.name.empty()) continue;
    add(account.name, "heap", account.used_bytes)["live_bytes"] = account.live_bytes;
    live_bytes += account.live_bytes;
  }
  const std::uint64_t mapped_bytes = used_bytes;
  add("code", "process", figures.code_bytes);
  add("stacks", "process", figures.stack_bytes);
  add("allocator", "process", figures.allocator_bytes);
  add("reserve", "reserve", figures.reserve_bytes);
  add("sockets", "kernel", figures.socket_bytes);
  add("apps", "children", used_by(snapshot.apps));
  add("finishers", "children", used_by(snapshot.finishers));
  add("helpers", "children", snapshot.helper_bytes);

  return {{"cap_bytes", figures.cap_bytes},
          {"used_bytes", used_bytes},
          {"free_bytes", figures.cap_bytes - std::min(used_bytes, figures.cap_bytes)},
          {"min_free_bytes", figures.min_free_bytes},
          {"reserved_bytes", figures.address_space_bytes},
          {"mapped_bytes", mapped_bytes},
          {"resident_bytes", figures.resident_bytes},
          {"live_bytes", live_bytes},
          {"refused_allocations", figures.refusals},
          {"is_shedding", snapshot.is_shedding},
          {"accounts", std::move(accounts)}};
}

json describe_requests(const Traffic& traffic) {
  json responses;
  for (std::size_t index = 0; index < traffic.responses.size(); ++index) {
    responses[fmt::format("{}xx", index + 1)] = traffic.responses[index];
  }
  json refused;
  for (std::size_t index = 0; index < refusal_names.size(); ++index) {
    refused[refusal_names[index]] = traffic.refusals[index];
  }
  return {{"total", traffic.requests},
          {"shed", traffic.refusals[static_cast<std::size_t>(Refusal::memory)]},
          {"sent_body_bytes", traffic.sent_body_bytes},
          {"responses", std::move(responses)},
          {"refused", std::move(refused)},
          {"latency",
           {{"bounds_us", latency_bounds_us}, {"counts", traffic.latencies}, {"sum_us", traffic.latency_sum_us}}}};
}

json text_or_null(const std::string& text) {
  return text.empty() ? json() : json(text);
}

json describe_app(const App& app) {
  json processes = json::array();
  const auto size_of = [](const Process& process) { return process.bytes(); };
  for (const Process* process : largest(app.processes, processes_max, size_of)) {
    processes.push_back({{"pid", process->pid},
                         {"name", process->name},
                         {"code_bytes", process->code_bytes},
                         {"heap_bytes", process->heap_bytes},
                         {"swap_bytes", process->swap_bytes}});
  }
  return {{"name", app.name},
          {"pid", app.pid},
          {"state", app.state},
          {"failure", text_or_null(app.failure)},
          {"enforcement", app.enforcement},
          {"used_bytes", app.used_bytes},
          {"start_bytes", app.start_bytes},
          {"limit_bytes", app.limit_bytes ? json(*app.limit_bytes) : json()},
          {"restarts", app.restarts},
          {"processes", std::move(processes)}};
}

}  // namespace

json describe(const Snapshot& snapshot) {
  json document{{"version", HEADROOM_VERSION},       {"pid", snapshot.pid},
                {"generation", snapshot.generation}, {"uptime_seconds", snapshot.uptime.count()},
                {"workers", snapshot.workers},       {"dropped_log_lines", snapshot.dropped_log_lines}};
  document["memory"] = describe_memory(snapshot);
  document["requests"] = describe_requests(snapshot.traffic);
  document["connections"] = {{"open", snapshot.open_connections},
                             {"idle", snapshot.idle_connections},
                             {"total", snapshot.traffic.connections}};
  document["restarts"] = {{"total", snapshot.generation - 1}, {"failure", text_or_null(snapshot.restart_failure)}};

  for (const char* list : {"apps", "finishers", "certificates", "routes"}) document[list] = json::array();
  for (const App& app : snapshot.apps) document["apps"].push_back(describe_app(app));
  for (const Finisher& finisher : snapshot.finishers) {
    document["finishers"].push_back({{"pid", finisher.pid},
                                     {"generation", finisher.generation},
                                     {"used_bytes", finisher.used_bytes},
                                     {"connections", finisher.connections},
                                     {"age_seconds", finisher.age.count()}});
  }
  for (const Certificate& certificate : snapshot.certificates) {
    document["certificates"].push_back({{"names", certificate.names},
                                        {"is_automatic", certificate.is_automatic},
                                        {"expires_unix_seconds", certificate.expires_unix_seconds},
                                        {"error", text_or_null(certificate.error)}});
  }
  for (const RouteBytes* route : largest(snapshot.routes, routes_max, std::mem_fn(&RouteBytes::kept_bytes))) {
    document["routes"].push_back({{"name", route->name}, {"calls", route->calls}, {"kept_bytes", route->kept_bytes}});
  }
  return document;
}

std::string serialize(const json& document, Layout layout) {
  return document.dump(layout == Layout::indented ? 2 : -1, ' ', false, json::error_handler_t::replace) + '\n';
}

Node Node::operator[](std::string_view key) const {
  static const json missing;
  const auto found = value_->find(key);
  return found == value_->end() ? missing : *found;
}

bool Node::exists() const noexcept {
  return !value_->is_null();
}

bool Node::is_true() const noexcept {
  return *value_ == true;
}

double Node::number() const {
  return value_->is_number() ? value_->get<double>() : 0;
}

std::int64_t Node::integer() const {
  return std::llround(number());
}

std::string_view Node::text() const {
  return value_->is_string() ? value_->get_ref<const std::string&>() : std::string_view{};
}

std::vector<Node> Node::items() const {
  return value_->is_array() ? std::vector<Node>{value_->begin(), value_->end()} : std::vector<Node>{};
}

std::vector<std::pair<std::string_view, Node>> Node::members() const {
  if (!value_->is_object()) return {};
  const auto& object = value_->get_ref<const json::object_t&>();
  std::vector<std::pair<std::string_view, Node>> members;
  for (const auto& [key, value] : object) members.emplace_back(key, Node{value});
  return members;
}

std::string Node::as_size() const {
  return (integer() < 0 ? "-" : "") + config::format_size(std::abs(integer()));
}

std::string Node::as_duration() const {
  return config::format_duration(std::chrono::seconds{std::max<std::int64_t>(integer(), 1)});
}

}  // namespace headroom::report
