#include "server/daemon/record.hpp"

#include <gtest/gtest.h>

#include "os/file.hpp"

namespace headroom::daemon {
namespace {

/// Written by the first release. It never changes: every later release must read it.
std::string first_format() {
  return os::read_file("tests/unit/server_daemon/record-1.cbor").value();
}

void expect_the_sample(const Record& record) {
  EXPECT_EQ(record.generation, 7U);
  EXPECT_EQ(record.process_name, "headroom");
  EXPECT_EQ(record.binary, "/usr/bin/headroom");
  EXPECT_EQ(record.inputs.files.at("/etc/headroom/headroom.toml"), "memory = \"48M\" # caf\xe9\n");
  EXPECT_EQ(record.app_state, std::string("\0\xff", 2));

  ASSERT_EQ(record.listeners.size(), 2U);
  EXPECT_EQ(record.listeners[0].door, (Door{http::Entrance::secure_site, {.port = 443}}));
  EXPECT_EQ(record.listeners[1].door.address.path, "/var/lib/headroom/control.sock");

  ASSERT_EQ(record.parked.size(), 1U);
  ASSERT_EQ(record.parked[0].connections.size(), 2U);
  const net::Parked& fresh = record.parked[0].connections[1];
  EXPECT_EQ(std::tuple(fresh.descriptor, fresh.since_seconds, fresh.entrance, fresh.is_new),
            std::tuple(31, 86'399U, http::Entrance::secure_site, true));

  ASSERT_EQ(record.finishers.size(), 1U);
  EXPECT_EQ(record.finishers[0].pid, 913);
  EXPECT_EQ(record.traffic.requests, 12'345U);
  EXPECT_EQ(record.traffic.refusals[static_cast<std::size_t>(report::Refusal::too_slow)], 4U);
  EXPECT_EQ(record.descriptors(), (std::vector{3, 4, 5, 6, 7, 8, 9, 10, 11, 12}));
}

TEST(Record, TheFirstFormatIsStillRead) {
  expect_the_sample(decode_record(first_format()));
}

TEST(Record, WhatIsWrittenReadsTheSame) {
  expect_the_sample(decode_record(encode(decode_record(first_format()))));
}

TEST(Record, OneThatIsCutShortOrFromTheFutureIsRefused) {
  const std::string whole = first_format();
  for (std::size_t size = 0; size < whole.size() - 2 * sizeof(net::Parked); size += 7) {
    EXPECT_THROW(static_cast<void>(decode_record(whole.substr(0, size))), std::runtime_error);
  }
  std::string future = whole;
  ++future.at(future.find("format") + 6);
  EXPECT_THROW(static_cast<void>(decode_record(future)), std::runtime_error);
}

}  // namespace
}  // namespace headroom::daemon
