#include <sys/mman.h>

#include <gtest/gtest.h>
#include <headroom/headroom.hpp>
#include <headroom/testing.hpp>

#include "os/file.hpp"
#include "server/app/call.hpp"

namespace headroom {
namespace {

Handler says(std::string text) {
  return [text = std::move(text)](Request&, Response& response) { response.text(text); };
}

/// The reply of an app whose only route, for any GET or POST, is `handler`.
TestReply ask(const Handler& handler, std::string_view target = "/", const TestHeaders& headers = {},
              std::string_view body = {}) {
  App app;
  app.post("/{rest...}", handler);
  return TestClient{app}.request("POST", target, body, headers);
}

TEST(Routes, LiteralWinsOverParameterAndFallsBackToIt) {
  App app;
  app.get("/{all...}", [](Request& request, Response& response) { response.text("*" + request.param("all").text()); });
  app.get("/users/{id}/posts", [](Request& request, Response& response) { response.text(request.param("id").text()); });
  app.get("/users/me/posts", says("mine"));
  app.get("/users/new", says("form"));
  TestClient client{app};
  EXPECT_EQ(client.get("/users/me/posts").body, "mine");
  EXPECT_EQ(client.get("/users/new/posts").body, "new");
  EXPECT_EQ(client.get("/users/zo%C3%AB/posts?x=1").body, "zoë");
  EXPECT_EQ(client.get("/users/7/likes").body, "*users/7/likes");
  EXPECT_EQ(client.get("/").body, "*");
}

TEST(Routes, AnswersHeadOptions405And404) {
  App app;
  app.get("/notes/{id}", says("note"));
  app.del("/notes/latest", says("gone"));
  TestClient client{app};
  EXPECT_EQ(client.request("HEAD", "/notes/1").header("content-type"), "text/plain; charset=utf-8");
  EXPECT_EQ(client.get("/notes/latest").body, "note");
  const TestReply options = client.request("OPTIONS", "/notes/latest");
  EXPECT_EQ(options.status, 204);
  EXPECT_EQ(options.header("Allow"), "DELETE, GET, HEAD, OPTIONS");
  const TestReply refused = client.request("PUT", "/notes/1");
  EXPECT_EQ(refused.status, 405);
  EXPECT_EQ(refused.header("Allow"), "GET, HEAD, OPTIONS");
  for (const char* path : {"/notes", "/notes/", "/notes/1/", "/other"}) EXPECT_EQ(client.get(path).status, 404) << path;
}

TEST(Routes, MistakenDeclarationsAreRefused) {
  App app;
  app.get("/a/{x}", says(""));
  for (const char* pattern :
       {"a", "/a/{y}", "/:id", "/<int>", "/b/*", "/{}", "/{a}/{a}", "/{a...}/b", "/x{a}", "/b?c"}) {
    EXPECT_THROW(app.get(pattern, says("")), std::invalid_argument) << pattern;
  }
  EXPECT_THROW(app.route("get", "/", says("")), std::invalid_argument);
  EXPECT_THROW(app.use("/users/{id}", [](Request&, Response&, Next&) {}), std::invalid_argument);
}

TEST(Middleware, NestsInOrderAndGuardsEverySpellingOfItsPrefix) {
  App app;
  app.use([](Request& request, Response& response, Next& next) {
    request.attach(std::string{"outer"});
    next();
    response.header("X-Status", std::to_string(response.status()));
  });
  app.use("/admin/", [](Request&, Response& response, Next&) { response.status(401); });
  app.get("/{rest...}", [](Request& request, Response& response) { response.text(*request.attached<std::string>()); });
  TestClient client{app};
  EXPECT_EQ(client.get("/administer").body, "outer");
  for (const char* path : {"/admin", "/admin/x", "//admin", "/x/../admin", "/%61dmin", "/admin%2Fx"}) {
    EXPECT_EQ(client.get(path).header("X-Status"), "401") << path;
  }
}

TEST(Middleware, CanCatchButNotRunAHandlerTwice) {
  App app;
  int calls = 0;
  app.use([](Request&, Response& response, Next& next) {
    try {
      next();
      next();
    } catch (const std::logic_error&) {
      response.text("caught");
    }
  });
  app.get("/", [&](Request&, Response&) { ++calls; });
  EXPECT_EQ(TestClient{app}.get("/").body, "caught");
  EXPECT_EQ(calls, 1);
}

TEST(Errors, ExceptionsBecomeStatusesAndTellNoSecrets) {
  const TestReply failed = ask([](Request&, Response& response) {
    response.cookie("user", "me").header("Access-Control-Allow-Origin", "*").html("half");
    throw std::runtime_error{"secret"};
  });
  EXPECT_EQ(failed.body, "500 Internal Server Error\n");
  EXPECT_FALSE(failed.header("Set-Cookie"));
  EXPECT_TRUE(failed.header("Access-Control-Allow-Origin"));
  EXPECT_EQ(ask([](Request&, Response&) { throw 1; }).status, 500);
  EXPECT_EQ(ask([](Request&, Response&) { throw std::bad_alloc{}; }).status, 503);
  EXPECT_EQ(ask([](Request&, Response&) { throw HttpError{409, "Taken."}; }).body, "409 Conflict\nTaken.\n");
}

TEST(Values, AreDecodedAndConverted) {
  const auto check = [](Request& request, Response&) {
    EXPECT_EQ(request.query("a b").text(), "1+1 = 2");
    EXPECT_EQ(request.query("n").as<int>(), -5);
    EXPECT_EQ(request.query("blank").value_or(3), 3);
    EXPECT_EQ(request.query("blank").value_or("x"), "");
    EXPECT_EQ(request.query_all("n").at(1).as<double>(), 2.5);
    EXPECT_TRUE(request.query("on").as<bool>());
    EXPECT_FALSE(request.query("absent"));
    EXPECT_EQ(request.header("accept").text(), "a, b");
    EXPECT_EQ(request.cookie("two").text(), "a b=c");
  };
  const TestHeaders headers{{"Accept", "a"}, {"Accept", "b"}, {"Cookie", "one=1"}, {"cookie", "x; two=\"a%20b=c\""}};
  EXPECT_EQ(ask(check, "/?a+b=1%2B1+=+2&n=-5&blank&n=2.5&on=ON", headers).status, 200);
}

TEST(Values, MalformedOnesGive400WithTheirName) {
  const auto read = [](Request& request, Response&) {
    static_cast<void>(request.query("age").as<std::uint8_t>());
    static_cast<void>(request.query("ratio").value_or(0.5) + request.query("name").value_or("").size());
  };
  EXPECT_EQ(ask(read).body, "400 Bad Request\nThe query parameter \"age\" is missing.\n");
  for (const char* target : {"/?age=256", "/?age=-1", "/?age=1x", "/?age="}) {
    EXPECT_TRUE(ask(read, target).body.ends_with("\"age\" must be a whole number from 0 to 255.\n")) << target;
  }
  EXPECT_TRUE(ask(read, "/?age=1&ratio=nan").body.ends_with("\"ratio\" must be a number.\n"));
  EXPECT_TRUE(ask(read, "/?age=1&name=%ff").body.ends_with("\"name\" is not valid UTF-8.\n"));
}

TEST(Replies, NoValueCanInjectAHeader) {
  const std::string attack = "x\r\nEvil: 1";
  EXPECT_EQ(ask([&](Request&, Response& response) { response.header("A", attack); }).status, 500);
  EXPECT_EQ(ask([&](Request&, Response& response) { response.header(attack, "a"); }).status, 500);
  EXPECT_EQ(ask([&](Request&, Response& response) { response.send("", attack); }).status, 500);
  EXPECT_EQ(ask([&](Request&, Response& response) { response.cookie("a", "", {.path = attack}); }).status, 500);
  EXPECT_EQ(ask([&](Request&, Response& response) { response.header("content-length", "1"); }).status, 500);
  const TestReply reply =
      ask([&](Request&, Response& response) { response.cookie("a", attack + ";%").redirect(attack); });
  EXPECT_EQ(reply.status, 303);
  EXPECT_EQ(reply.header("Location"), "x%0D%0AEvil:%201");
  EXPECT_EQ(reply.header("Set-Cookie"), "a=x%0D%0AEvil:%201%3B%25; Path=/; SameSite=Lax; HttpOnly");
}

TEST(Replies, EscapesHtmlAndUrls) {
  EXPECT_EQ(escape_html("<a b='c' d=\"é\">&"), "&lt;a b=&#39;c&#39; d=&quot;é&quot;&gt;&amp;");
  EXPECT_EQ(escape_url("a/b c&é"), "a%2Fb%20c%26%C3%A9");
}

TEST(Bodies, LoadingIsLimitedButContentIsNot) {
  const std::string large(3 << 20, 'x');
  EXPECT_EQ(ask([](Request& request, Response&) { static_cast<void>(request.body()); }, "/", {}, large).status, 413);
  EXPECT_EQ(
      ask([](Request& request, Response& response) { response.send(request.content(), "a/b"); }, "/", {}, large).body,
      large);
}

const TestHeaders multipart{{"Content-Type", "Multipart/Form-Data; charset=utf-8; Boundary=\"b;1\""}};
const std::string form =
    "preamble\r\n--b;1\r\ncontent-disposition: form-data; name=title\r\n\r\nHi\r\n--b\r\n"
    "--b;1 \r\nContent-Disposition: form-data; filename=\"C:\\up\\a;name=%22b%22.txt\"; name=\"file\"\r\n"
    "Content-Type: text/plain\r\n\r\n\r\n\r\nbytes\r\n"
    "--b;1\r\nContent-Disposition: form-data; name=\"file\"; filename=\"\"\r\n\r\n\r\n"
    "--b;1\r\nContent-Disposition: form-data; name=\"empty\"\r\n\r\n--b;1--";

TEST(Forms, ReadsBothEncodings) {
  const auto check = [](Request& request, Response&) {
    EXPECT_EQ(request.form("title").text(), "Hi\r\n--b");
    EXPECT_EQ(request.form("empty").text(), "");
    EXPECT_EQ(request.uploads("file").size(), 1U);
    EXPECT_EQ(request.upload("file").filename, "a;name=\"b\".txt");
    EXPECT_EQ(request.upload("file").content_type, "text/plain");
    EXPECT_EQ(request.upload("file").content.load(), "\r\n\r\nbytes");
  };
  EXPECT_EQ(ask(check, "/", multipart, form).status, 200);

  const auto echo = [](Request& request, Response& response) { response.text(request.form("a").text()); };
  EXPECT_EQ(ask(echo, "/", {{"Content-Type", "application/x-www-form-urlencoded"}}, "b=1&a=x+%26").body, "x &");
  EXPECT_EQ(ask(echo, "/", {{"Content-Type", "text/plain"}}, "a=1").status, 415);
}

TEST(Forms, EveryTruncationAndBadFileNameIsA400) {
  const auto read = [](Request& request, Response&) { static_cast<void>(request.upload("file")); };
  for (std::size_t size = 0; size < form.size(); ++size) {
    EXPECT_EQ(ask(read, "/", multipart, form.substr(0, size)).status, 400) << size;
  }
  for (const std::string name : {"..", "a/..", "a/", "\xff"}) {
    const std::string body = "--b;1\r\nContent-Disposition: x; name=file; filename=\"" + name + "\"\r\n\r\n\r\n--b;1--";
    EXPECT_EQ(ask(read, "/", multipart, body).status, 400) << name;
  }
}

TEST(Forms, FindsABoundaryThatStraddlesTwoReadsOfAFile) {
  const std::string head = "--b\r\nContent-Disposition: form-data; name=a\r\n\r\n";
  for (std::size_t size = 32760 - head.size(); size < 32772 - head.size(); ++size) {
    const std::string body = head + std::string(size, 'x') + "\r\n--b--";
    const os::Descriptor file{::memfd_create("form", MFD_CLOEXEC)};
    os::write_all(file.get(), body, "the form");
    const auto parts = detail::split_multipart(Content{file.get(), body.size()}, "multipart/form-data; boundary=b");
    EXPECT_EQ(parts.at(0).content.load(), std::string(size, 'x'));
  }
}

TEST(Live, StreamsEventsAndSocketsWorkWithoutASocket) {
  App app;
  Topic topic;
  int closed_with = 0;
  app.get("/count", [](Request&, Response& response) {
    response.stream("text/plain", [next = 0](std::string& chunk) mutable {
      chunk += std::to_string(next);
      return ++next < 3;
    });
  });
  app.get("/events", [&](Request&, Response& response) { topic.subscribe(response.events()); });
  app.get("/chat", [&](Request&, Response& response) {
    topic.subscribe(response.websocket({
        .on_message =
            [&](const WebSocket&, const Message& message) {
              topic.publish({message.data, "said", "1"});
            },
        .on_close = [&](const WebSocket&, std::uint16_t code) { closed_with = code; },
    }));
  });
  TestClient client{app};
  EXPECT_EQ(client.get("/count").body, "012");
  EXPECT_EQ(client.get("/chat").status, 426);
  EXPECT_EQ(client.websocket("/chat", {{"Origin", "http://elsewhere.example"}}).status, 403);

  TestReply events = client.get("/events");
  {
    TestReply socket = client.websocket("/chat", {{"Origin", "http://localhost"}});
    socket.send("a\r\nevent: b\rc");
    EXPECT_EQ(socket.receive(), std::vector<std::string>{"a\r\nevent: b\rc"});
  }
  EXPECT_EQ(events.receive(), std::vector<std::string>{"event: said\nid: 1\ndata: a\ndata: event: b\ndata: c\n\n"});
  EXPECT_EQ(closed_with, 1000);
  EXPECT_EQ(topic.size(), 1U);
  EXPECT_THROW(topic.publish({.data = "", .name = "a\nb"}), std::invalid_argument);

  for (int count = 0; count < 20; ++count) topic.publish({std::string(100'000, 'x')});
  EXPECT_EQ(events.close_code(), 1013);
}

TEST(Hooks, StateIsCarriedByNameAndOneFailureSpoilsNoOther) {
  const std::string awkward{"a 3\n\0 \n", 7};
  App old_app;
  old_app.carry(
      "gone", [] { return "x"; }, [](std::string_view) {});
  old_app.carry(
      "huge", [] { return std::string(2 << 20, 'x'); }, [](std::string_view) {});
  old_app.carry(
      "kept", [&] { return std::string{awkward}; }, [](std::string_view) {});
  const std::string state = TestClient{old_app}.restart();

  App new_app;
  std::string restored;
  new_app.carry(
      "huge", [] { return ""; }, [](std::string_view) { ADD_FAILURE(); });
  new_app.carry(
      "kept", [] { return ""; }, [&](std::string_view bytes) { restored = bytes; });
  const TestClient client{new_app, state};
  EXPECT_EQ(restored, awkward);
}

TEST(Accounting, ARouteIsChargedWhatItKeepsAndNothingElse) {
  detail::Application application;
  std::vector<std::unique_ptr<std::array<char, 1024>>> kept(100);
  auto slot = kept.begin();
  const auto& leaky = application.router.add("GET", "/leaky", [&](Request&, Response& response) {
    *slot++ = std::make_unique<std::array<char, 1024>>();
    response.text(std::string(5000, 'x'));
  });
  const auto& clean = application.router.add("GET", "/clean", [](Request& request, Response& response) {
    response.cookie("name", std::string(300, 'x')).text(std::string{request.body()});
    throw HttpError{400, std::string(100, 'x')};
  });
  for (std::size_t count = 0; count < kept.size(); ++count) {
    for (const char* path : {"/leaky", "/clean"}) {
      const http::Request request{.method = "GET", .path = path};
      http::FieldLines fields;
      detail::Call{application, request, fields}.run();
    }
  }
  EXPECT_EQ(leaky.tally.calls(), 100U);
  EXPECT_NEAR(leaky.tally.kept_bytes(), 102'400, 1000);
  EXPECT_NEAR(clean.tally.kept_bytes(), 0, 1000);
}

}  // namespace
}  // namespace headroom
