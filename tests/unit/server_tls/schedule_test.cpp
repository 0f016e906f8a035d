#include <gtest/gtest.h>

#include "server/tls/acme_client.hpp"
#include "server/tls/renewal.hpp"
#include "server/tls/ticket_keys.hpp"

namespace headroom::tls {
namespace {

using namespace std::chrono_literals;
using std::chrono::days;

TEST(TicketKeys, SealForOnePeriodAndOpenForTwo) {
  TicketKeys keys;
  const TicketKey first = keys.for_sealing(0s);
  EXPECT_EQ(keys.for_sealing(TicketKeys::period - 1s).name, first.name);

  const TicketKey second = keys.for_sealing(TicketKeys::period);
  EXPECT_NE(second.name, first.name);
  EXPECT_NE(second.cipher_key, first.cipher_key);
  EXPECT_TRUE(keys.for_opening(first.name, 2 * TicketKeys::period - 1s));
  EXPECT_FALSE(keys.for_opening(first.name, 2 * TicketKeys::period));
  EXPECT_EQ(keys.all().size(), 1U);
}

TEST(TicketKeys, RestartsDoNotPutRotationOff) {
  TicketKeys before;
  const TicketKey key = before.for_sealing(0s);
  TicketKeys after{before.all()};
  EXPECT_EQ(after.for_sealing(1h).mac_key, key.mac_key);
  EXPECT_NE(after.for_sealing(TicketKeys::period).mac_key, key.mac_key);
}

TEST(Renewal, BeginsWhenAThirdOfTheLifeIsLeft) {
  EXPECT_EQ(renewal_time(WallTime{}, WallTime{days{90}}), WallTime{days{60}});
  EXPECT_EQ(renewal_time(WallTime{}, WallTime{days{6}}), WallTime{days{4}});
}

TEST(Renewal, RetriesStayUnderFiveAnHourAndNeverStop) {
  for (const std::chrono::seconds lifetime : {days{0}, days{6}, days{90}}) {
    std::chrono::seconds fifth_attempt{0};
    for (int failures = 1; failures <= 4; ++failures) fifth_attempt += retry_delay(failures, lifetime);
    EXPECT_GT(fifth_attempt, 1h);
    EXPECT_EQ(retry_delay(1, lifetime), 1min);
    EXPECT_EQ(retry_delay(1'000'000, lifetime), 6h);
  }
}

TEST(AcmeOutput, IsSummarisedByItsMostTellingLine) {
  EXPECT_EQ(summarise_acme_output("ERROR: Challenge is invalid!\n[\"error\",\"detail\"]\t\"no \\\"A\\\" record\"\n)\n"),
            "no \"A\" record");
  EXPECT_EQ(summarise_acme_output("Details:\n{\n  \"detail\": \"too many orders\",\n}\n"), "too many orders");
  EXPECT_EQ(summarise_acme_output("ERROR: Problem connecting\nEXPECTED value GOT EOF\n"), "Problem connecting");
  EXPECT_EQ(summarise_acme_output("first\nlast \x1b\xff\n\n"), "last ??");
  EXPECT_EQ(summarise_acme_output("\"detail\": \""), "\"detail\": \"");
  EXPECT_EQ(summarise_acme_output(""), "");
}

}  // namespace
}  // namespace headroom::tls
