#include "watchdog/report/carried.hpp"

#include <algorithm>
#include <charconv>
#include <iterator>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "watchdog/report/document.hpp"

namespace headroom::report {

using nlohmann::json;

namespace {

/// About 30 apps with five routes each. Those that come after gather their evidence afresh.
constexpr std::size_t evidence_max_bytes = std::size_t{160} * 1024;

/// As JSON values, the numbers would take several times the memory and the time.
std::string column_text(const Evidence::Column& column) {
  std::string text;
  for (const float value : column) fmt::format_to(std::back_inserter(text), "{} ", value);
  return text;
}

Evidence::Column read_column(std::string_view text) {
  Evidence::Column column;
  for (std::size_t end = 0; (end = text.find(' ')) != std::string_view::npos; text.remove_prefix(end + 1)) {
    std::from_chars(text.data(), text.data() + end, column.emplace_back());
  }
  return column;
}

json write_evidence(const Evidence& evidence, std::size_t& written_bytes) {
  const auto write = [&written_bytes](const Evidence::Column& column) {
    std::string text = column_text(column);
    written_bytes += text.size();
    return text;
  };
  json routes = json::object();
  for (const auto& [name, column] : evidence.routes) routes[name] = write(column);
  return {{"seconds", write(evidence.seconds)},
          {"growth_bytes", write(evidence.growth_bytes)},
          {"requests", write(evidence.requests)},
          {"routes", std::move(routes)},
          {"samples_per_interval", evidence.samples_per_interval},
          {"samples_in_last", evidence.samples_in_last}};
}

Evidence read_evidence(Node in) {
  Evidence evidence{.seconds = read_column(in["seconds"].text())};
  const auto read = [&evidence](Node text) {
    Evidence::Column column = read_column(text.text());
    column.resize(evidence.seconds.size());
    return column;
  };
  evidence.growth_bytes = read(in["growth_bytes"]);
  evidence.requests = read(in["requests"]);
  for (const auto& [name, text] : in["routes"].members()) evidence.routes.emplace(name, read(text));
  evidence.samples_per_interval = std::max<std::int64_t>(in["samples_per_interval"].integer(), 1);
  evidence.samples_in_last = in["samples_in_last"].integer();
  return evidence;
}

}  // namespace

// Two columns of numbers are much quicker to write and read than objects.
void to_json(json& out, const Series& series) {
  out = {{"step_seconds", series.step_seconds}, {"uptime_seconds", json::array()}, {"bytes", json::array()}};
  json& seconds = out["uptime_seconds"];
  json& bytes = out["bytes"];
  for (const Series::Point& point : series.points) {
    seconds.push_back(point.seconds);
    bytes.push_back(point.bytes);
  }
}

void from_json(const json& in, Series& series) {
  series.step_seconds = std::max<std::int64_t>(Node{in}["step_seconds"].integer(), 1);
  const auto seconds = Node{in}["uptime_seconds"].items();
  const auto bytes = Node{in}["bytes"].items();
  for (std::size_t index = 0; index < std::min(seconds.size(), bytes.size()); ++index) {
    series.points.push_back({seconds[index].integer(), static_cast<std::uint64_t>(bytes[index].integer())});
  }
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Growth, start_seconds, start_bytes, sizes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Module, path, fingerprint)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(HeapSample::Stack, live_bytes, frames)

void to_json(json& out, const HeapSample& sample) {
  out = {{"modules", sample.modules}, {"stacks", sample.stacks}};
}

void from_json(const json& in, HeapSample& sample) {
  sample = {in.value("modules", sample.modules), in.value("stacks", sample.stacks)};
}

json carry(const AppGrowths& apps) {
  json carried = json::object();
  std::size_t evidence_bytes = 0;
  for (const auto& [name, app] : apps) {
    json& out = carried[name] = {{"pid", app.pid},
                                 {"growth", app.growth},
                                 {"keeps_evidence", app.keeps_evidence},
                                 {"last_heap_bytes", app.last_heap_bytes},
                                 {"last_sample_ms", app.last_sample_ms}};
    if (evidence_bytes < evidence_max_bytes) out["evidence"] = write_evidence(app.evidence, evidence_bytes);
  }
  return carried;
}

void from_json(const json& in, AppGrowth& app) {
  app = {.pid = in.value("pid", 0),
         .growth = in.value("growth", Growth{}),
         .evidence = read_evidence(Node{in}["evidence"]),
         .keeps_evidence = in.value("keeps_evidence", false),
         .last_heap_bytes = in.value("last_heap_bytes", std::uint64_t{0}),
         .last_sample_ms = in.value("last_sample_ms", std::int64_t{0})};
}

}  // namespace headroom::report
