#include "watchdog/apps/carried.hpp"

#include <nlohmann/json.hpp>

namespace headroom::apps {
namespace {

using nlohmann::json;

void visit_members(CopyState& copy, auto visit) {
  visit("keeper", copy.keeper);
  visit("output", copy.output);
  visit("host", copy.address.host);
  visit("port", copy.address.port);
  visit("path", copy.address.path);
  visit("fingerprint", copy.fingerprint);
  visit("number", copy.number);
  visit("stage", copy.stage);
  visit("since_ns", copy.since);
  visit("start_bytes", copy.start_bytes);
  visit("start_code_bytes", copy.start_code_bytes);
  visit("peak_bytes", copy.peak_bytes);
  visit("bytes_at_leaving", copy.bytes_at_leaving);
  visit("unfinished_line", copy.unfinished_line);
}

void visit_members(AppState& app, auto visit) {
  visit("is_wanted", app.is_wanted);
  visit("last_number", app.last_number);
  visit("restarts", app.restarts);
  visit("oom_kills", app.oom_kills);
  visit("last_used_ns", app.last_used);
  visit("failures", app.failures);
  visit("next_start_ns", app.next_start);
  visit("failure", app.failure);
  visit("fingerprint", app.fingerprint);
  visit("last_start_bytes", app.last_start_bytes);
  visit("heap_recycle_bytes", app.heap_recycle_bytes);
  visit("has_warned", app.has_warned);
  visit("is_restarting", app.is_restarting);
  visit("held_since_ns", app.held_since);
  visit("lost_requests", app.lost_requests);
  visit("repeated_deploys", app.repeated_deploys);
  visit("postponed_deploy", app.postponed_deploy);
}

template <class State>
json write_members(State& state) {
  json object = json::object();
  visit_members(state, [&]<class Member>(const char* key, const Member& member) {
    if constexpr (std::is_same_v<Member, Clock::time_point>) {
      object[key] = member.time_since_epoch() / std::chrono::nanoseconds{1};
    } else if constexpr (std::is_same_v<Member, std::string>) {
      // What an app prints need not be UTF-8, so text is an array of bytes.
      object[key] = std::vector<std::uint8_t>{member.begin(), member.end()};
    } else {
      object[key] = member;
    }
  });
  return object;
}

template <class State>
State read_members(const json& object) {
  State state;
  visit_members(state, [&]<class Member>(const char* key, Member& member) {
    if (!object.contains(key)) return;
    if constexpr (std::is_same_v<Member, Clock::time_point>) {
      member = Clock::time_point{std::chrono::nanoseconds{object.at(key).get<std::int64_t>()}};
    } else if constexpr (std::is_same_v<Member, std::string>) {
      const auto bytes = object.at(key).get<std::vector<std::uint8_t>>();
      member.assign(bytes.begin(), bytes.end());
    } else {
      object.at(key).get_to(member);
    }
  });
  return state;
}

}  // namespace

json write_states(AppStates states) {
  json carried = json::object();
  for (auto& [name, app] : states) {
    json& entry = carried[name] = write_members(app);
    for (CopyState& copy : app.copies) entry["copies"].push_back(write_members(copy));
  }
  return carried;
}

AppStates read_states(const json& carried) {
  AppStates states;
  if (!carried.is_object()) return states;
  for (const auto& [name, entry] : carried.items()) {
    AppState& app = states[name] = read_members<AppState>(entry);
    for (const json& copy : entry.value("copies", json::array())) app.copies.push_back(read_members<CopyState>(copy));
  }
  return states;
}

}  // namespace headroom::apps
