#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include <gtest/gtest.h>
#include <headroom/headroom.hpp>
#include <headroom/json.hpp>
#include <headroom/testing.hpp>

#include "alloc/budget.hpp"
#include "server/app/call.hpp"

namespace headroom {
namespace {

struct Item {
  std::string name;
  int price = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Item, name, price)

struct Order {
  std::string buyer;
  std::vector<Item> items;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Order, buyer, items)

/// The explanation in the 400 that `read` causes.
std::string complaint(std::string_view text, const std::function<void(const JsonValue&)>& read) {
  try {
    read(JsonValue::parse(text));
  } catch (const HttpError& error) {
    EXPECT_EQ(error.status(), 400);
    return error.what();
  }
  return "accepted";
}

int allocations_left = 0;
bool fails_for_good = false;

/// Refuses allocation number `count` from now, and if asked all after it.
struct Sabotage {
  Sabotage(int count, bool for_good) {
    allocations_left = count;
    fails_for_good = for_good;
    alloc::fail_allocations_when([] { return --allocations_left == 0 || (fails_for_good && allocations_left < 0); });
  }
  ~Sabotage() { alloc::fail_allocations_when(nullptr); }
};

TEST(Json, GoesInAndOut) {
  App app;
  app.post("/", [](Request& request, Response& response) {
    const JsonValue body = request.json();
    response.json({{"sum", body["n"].as<std::vector<int>>().at(1) + body["absent"]["deeper"].value_or(1)},
                   {"text", body["text"].text() + "\xff"}});
  });
  TestClient client{app};
  const std::string body = "\xEF\xBB\xBF{\"n\": [1, 2], \"text\": \"[\\\"\"}";
  EXPECT_EQ(client.post("/", body, "Application/JSON; charset=utf-8").body, "{\"sum\":3,\"text\":\"[\\\"\uFFFD\"}");
  EXPECT_EQ(client.post("/", body, "text/plain").status, 415);
}

TEST(Json, ComplaintsNameTheField) {
  const auto price = [](const JsonValue& body) {
    static_cast<void>(body["items"].elements().at(0)["price"].as<short>());
  };
  EXPECT_EQ(complaint("{}", price), "The JSON field \"items\" is missing.");
  EXPECT_EQ(complaint("[]", price), "The JSON must be an object.");
  EXPECT_EQ(complaint(R"({"items": 1})", price), "The JSON field \"items\" must be an array.");
  for (const std::string value : {"1.5", "32768", "-32769", "\"1\"", "null", "true"}) {
    EXPECT_EQ(complaint(R"({"items": [{"price": )" + value + "}]}", price),
              "The JSON field \"items[0].price\" must be a whole number from -32768 to 32767.");
  }
  EXPECT_NE(complaint("{\n\"a\": tru}", price).find("line 2"), std::string::npos);
  EXPECT_EQ(complaint(std::string(100'000, '['), price), "The JSON is nested more than 128 deep.");
}

TEST(Json, ComplaintsNameTheFieldInsideAStruct) {
  const auto order = [](const JsonValue& body) { static_cast<void>(body.as<Order>()); };
  EXPECT_EQ(complaint(nlohmann::json(Order{"a", {{"b", 1}}}).dump(), order), "accepted");
  EXPECT_EQ(complaint(R"({"buyer": "a", "items": [{"name": "b", "price": 1}, {"name": "c", "price": "2"}]})", order),
            "The JSON field \"items[1].price\" is not as expected: type must be number, but is string.");
  EXPECT_EQ(complaint(R"({"items": []})", order), "The JSON is not as expected: key 'buyer' not found.");
  const nlohmann::json vast{{std::string(1 << 20, 'k'), std::vector<int>(200'000)}};
  EXPECT_EQ(complaint(vast.dump(), order), "The JSON is not as expected: key 'buyer' not found.");
}

TEST(Json, IsDestroyedWithoutMemoryAtAnyDepth) {
  const std::int64_t before = alloc::thread_balance_bytes();
  {
    nlohmann::json value;
    for (int depth = 0; depth < 20'000; ++depth) {
      nlohmann::json outer{{"a", {1, {{"b", std::string(50, 'x')}}}}, {"z", {2}}};
      outer["m"].push_back(std::move(value));
      value = std::move(outer);
    }
    const Sabotage sabotage{1, true};
    value = nullptr;
    EXPECT_EQ(allocations_left, 1);
  }
  EXPECT_EQ(alloc::thread_balance_bytes(), before);
}

/// Runs a handler with each of its allocations refused in turn, and returns the bytes that it has leaked.
std::int64_t refuse_each_allocation(const Handler& handler) {
  // A thread's first reply sets up what it then keeps.
  App warm_up;
  warm_up.get("/", [](Request&, Response& response) { response.json(1); });
  EXPECT_EQ(TestClient{warm_up}.get("/").body, "1");

  detail::Application application;
  const auto& endpoint = application.router.add("POST", "/", handler);
  const http::Request request{.method = "POST", .fields = {{"Content-Type", "application/json"}}, .path = "/"};
  for (const bool for_good : {false, true}) {
    for (int count = 1;; ++count) {
      http::FieldLines fields;
      detail::Call call{application, request, fields};
      call.content = Content{R"({"buyer": "somebody with a long name", "items": [{"a": [1, [2, {}]]}, "b"]})"};
      {
        const Sabotage sabotage{count, for_good};
        call.run();
      }
      if (allocations_left > 0) {
        EXPECT_GT(count, 10);
        EXPECT_TRUE(call.reply.starts_with("{\"echo\""));
        break;
      }
      EXPECT_EQ(call.outcome, detail::Call::Outcome::out_of_memory) << count;
    }
  }
  return endpoint.tally.kept_bytes();
}

TEST(Json, EveryRefusedAllocationGives503AndLeaksNothing) {
  const auto echo = [](Request& request, Response& response) {
    nlohmann::json reply;
    reply["echo"] = request.json().raw();
    reply["list"].push_back(request.json()["buyer"].text());
    response.json(reply);
  };
  EXPECT_EQ(refuse_each_allocation(echo), 0);
}

// Before 3.11.3, nlohmann's constructor drops the members that it has made so far, so leaks are not checked here.
TEST(Json, EveryRefusedAllocationInAnObjectLiteralGives503) {
#ifdef __SANITIZE_ADDRESS__
  const __lsan::ScopedDisabler known_leak;
#endif
  refuse_each_allocation([](Request&, Response& response) {
    response.json({{"echo", {1, 2}}, {"text", std::string(40, 'x')}});
  });
}

}  // namespace
}  // namespace headroom
