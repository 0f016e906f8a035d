#include "server/daemon/record.hpp"

#include <span>
#include <stdexcept>

// The members' names are the keys. A key that is missing keeps its default, and an unknown one is ignored.

namespace headroom::config {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Address, host, port, path)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Inputs, working_folder, files, automatic_memory_bytes,
                                                default_state_dir)
}  // namespace headroom::config

namespace headroom::report {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Traffic, connections, requests, sent_body_bytes, latency_sum_us,
                                                responses, latencies)
}  // namespace headroom::report

namespace headroom::daemon {

using nlohmann::json;

static_assert(sizeof(net::Parked) == 12, "the record holds these as they are in memory");

void to_json(json& document, const ParkedSet& set) {
  document = {{"epoll", set.epoll}, {"count", set.connections.size()}};
}

void from_json(const json& document, ParkedSet& set) {
  set.epoll = document.at("epoll");
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Door, entrance, address, may_move)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Listener, door, descriptor, is_activated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(FinisherEntry, pid, status, generation, started_ns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Offer, newest_record_format, inputs, doors, state_dir, user)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Record, generation, started_ns, paused_ns, is_reload, process_name,
                                                binary, inputs, listeners, parked, finishers, slow_to_close, state_lock,
                                                signal_pipe, way_home, traffic, dropped_log_lines,
                                                abandoned_connections, apps, tls, reports, watchdog)

namespace {

/// CBOR and not JSON text, because paths, files and an app's state need not be UTF-8.
std::string to_bytes(const json& document) {
  std::string bytes;
  json::to_cbor(document, bytes);
  return bytes;
}

bool has_fraction(const json& value) {
  return value.is_structured() ? std::any_of(value.begin(), value.end(), has_fraction) : value.is_number_float();
}

template <class Reader>
auto read_bytes(std::string_view bytes, const std::string& what, Reader read) {
  try {
    return read(json::from_cbor(bytes, /*strict=*/false));
  } catch (const json::exception& error) {
    throw std::runtime_error{what + " is damaged: " + error.what()};
  }
}

}  // namespace

std::vector<int> Record::descriptors() const {
  std::vector<int> open{state_lock, signal_pipe[0], signal_pipe[1], way_home[0], way_home[1]};
  for (const Listener& listener : listeners) open.push_back(listener.descriptor);
  for (const ParkedSet& set : parked) open.push_back(set.epoll);
  for (const FinisherEntry& finisher : finishers) open.push_back(finisher.status);
  open.insert(open.end(), slow_to_close.begin(), slow_to_close.end());
  return open;
}

std::string encode(const Record& record) {
  json document = record;
  document["format"] = record_format;
  if (record.app_state) document["app_state"] = *record.app_state;
  // By name, so that a later release can add reasons.
  for (std::size_t index = 0; index < report::refusal_names.size(); ++index) {
    document["refusals"][report::refusal_names.at(index)] = record.traffic.refusals.at(index);
  }
  // These follow the map, because CBOR is read a byte at a time and clients are waiting.
  std::string bytes = to_bytes(document);
  for (const ParkedSet& set : record.parked) {
    bytes.append(reinterpret_cast<const char*>(set.connections.data()), std::span{set.connections}.size_bytes());
  }
  return bytes;
}

Record decode_record(std::string_view bytes) {
  return read_bytes(bytes, "the hand-over record", [&bytes](const json& document) {
    if (document.at("format") != record_format) {
      throw std::runtime_error{"the hand-over record has a format that this release does not know"};
    }
    // The library would cast one to an integer, whatever its size.
    for (const auto& [key, value] : document.items()) {
      const bool is_a_modules = key == "apps" || key == "tls" || key == "reports" || key == "watchdog";
      if (!is_a_modules && has_fraction(value)) throw std::runtime_error{"the hand-over record is damaged at " + key};
    }
    Record record = document;
    if (document.contains("app_state")) record.app_state = document.at("app_state").get<std::string>();
    for (std::size_t index = 0; index < report::refusal_names.size(); ++index) {
      const std::string name{report::refusal_names.at(index)};
      record.traffic.refusals.at(index) = document.at("refusals").value(name, std::uint64_t{0});
    }
    for (std::size_t index = record.parked.size(); index-- > 0;) {
      const std::size_t count = document.at("parked").at(index).at("count");
      if (count > bytes.size() / sizeof(net::Parked)) throw std::runtime_error{"the hand-over record is cut short"};
      std::vector<net::Parked>& connections = record.parked[index].connections;
      connections.resize(count);
      const std::size_t size = std::span{connections}.size_bytes();
      bytes.copy(reinterpret_cast<char*>(connections.data()), size, bytes.size() - size);
      bytes.remove_suffix(size);
    }
    return record;
  });
}

std::string encode(const Offer& offer) {
  return to_bytes(offer);
}

Offer decode_offer(std::string_view bytes) {
  return read_bytes(bytes, "its answer", [](const json& document) { return document.get<Offer>(); });
}

}  // namespace headroom::daemon
