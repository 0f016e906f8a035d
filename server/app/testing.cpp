#include <headroom/testing.hpp>

#include "server/app/call.hpp"
#include "server/app/streams.hpp"

namespace headroom {
namespace {

using detail::Call;
using detail::Turn;

/// Tests may use several threads, and the app may count on the same rule as in a server.
template <class Work>
void in_turn(const detail::Endpoint& endpoint, const Work& work) {
  const Turn turn = Turn::wait(endpoint, false);
  work();
}

std::string drain(detail::Sequel& sequel) {
  std::string body;
  while (sequel.has_more) {
    in_turn(sequel.endpoint, [&] { sequel.produce(); });
    if (sequel.has_failed) throw std::runtime_error{"the reply to " + sequel.endpoint.name + " failed halfway"};
    body += sequel.chunk;
  }
  return body;
}

}  // namespace

struct TestReply::Live {
  Live() = default;
  Live(const Live&) = delete;
  Live& operator=(const Live&) = delete;
  ~Live() {
    if (!sequel) return;
    if (sequel->outbox) sequel->outbox->close(detail::close_code::normal);
    in_turn(sequel->endpoint, [this] { detail::end_now(std::move(sequel)); });
  }

  [[nodiscard]] detail::Outbox* outbox() const noexcept { return sequel ? sequel->outbox.get() : nullptr; }

  detail::SequelPointer sequel;
};

std::optional<std::string> TestReply::header(std::string_view name) const {
  for (const auto& [candidate, value] : headers) {
    if (http::equal_ignoring_case(candidate, name)) return value;
  }
  return std::nullopt;
}

std::vector<std::string> TestReply::receive() {
  std::vector<std::string> messages;
  detail::Outbox* const outbox = live_ ? live_->outbox() : nullptr;
  if (outbox == nullptr) return messages;
  for (const detail::Parcel& parcel : outbox->take()) {
    outbox->note_sent(parcel);
    if (outbox->kind() == detail::Outbox::Kind::websocket) {
      messages.emplace_back(detail::frame_payload(*parcel));
    } else if (!parcel->starts_with("retry:")) {
      messages.push_back(*parcel);
    }
  }
  return messages;
}

void TestReply::send(std::string message, bool is_binary) {
  if (status != 101 || close_code()) throw std::logic_error{"this is not an open WebSocket"};
  detail::Sequel& sequel = *live_->sequel;
  sequel.message = std::move(message);
  sequel.is_binary = is_binary;
  in_turn(sequel.endpoint, [&] { sequel.deliver(); });
}

std::optional<std::uint16_t> TestReply::close_code() const noexcept {
  const detail::Outbox* const outbox = live_ ? live_->outbox() : nullptr;
  return outbox == nullptr || outbox->is_open() ? std::nullopt : std::optional{outbox->close_code()};
}

TestClient::TestClient(App& app, const std::optional<std::string>& state) : application_{*app.application_} {
  application_.start(state);
}

TestReply TestClient::request(std::string_view method, std::string_view target, std::string_view body,
                              const TestHeaders& headers) {
  http::Request request{.method = method, .target = target};
  for (const auto& [name, value] : headers) request.fields.push_back({name, value});
  request.authority = request.field("Host").value_or("localhost");

  TestReply reply;
  const auto refuse = [&](int status, std::string_view explanation) {
    reply.status = status;
    reply.body = http::error_page(status, explanation);
    return reply;
  };
  if (const std::string_view fault = request.split_target(); !fault.empty()) return refuse(400, fault);

  http::FieldLines fields;
  Call call{application_, request, fields};
  if (const std::string fault = call.endpoint().check_body(body.size()); !fault.empty()) return refuse(413, fault);
  call.content = Content{body};
  call.origin.address = os::IpAddress::parse("127.0.0.1");
  call.site_may_answer = !call.match.is_known_path;
  call.may_upgrade = true;
  reply.live_ = std::make_shared<TestReply::Live>();
  in_turn(call.endpoint(), [&] { call.run(); });
  reply.live_->sequel = std::move(call.sequel);
  if (call.outcome == Call::Outcome::out_of_memory) return refuse(503, "The server is short of memory.");

  for (std::string_view lines = fields.text(); !lines.empty();) {
    const http::Field field = http::FieldLines::take_field(lines);
    reply.headers.emplace_back(field.name, field.value);
  }
  if (call.outcome == Call::Outcome::for_the_site) return refuse(404, {});
  reply.status = call.status;
  if (request.is_head()) return reply;

  reply.body = std::move(call.reply);
  if (const Call::FileReply& file = call.file_reply; file.file) {
    reply.body = Content{file.file.get(), file.offset + file.size}.slice(file.offset, file.size).load();
  }
  if (const auto& sequel = reply.live_->sequel; sequel && sequel->producer) reply.body = drain(*sequel);
  return reply;
}

TestReply TestClient::post(std::string_view target, std::string_view body, std::string_view content_type,
                           TestHeaders headers) {
  headers.emplace_back("Content-Type", content_type);
  return request("POST", target, body, headers);
}

TestReply TestClient::websocket(std::string_view target, TestHeaders headers) {
  headers.insert(headers.end(), {{"Connection", "Upgrade"},
                                 {"Upgrade", "websocket"},
                                 {"Sec-WebSocket-Version", "13"},
                                 {"Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA=="}});
  return get(target, headers);
}

void TestClient::press() {
  application_.relieve();
}

std::string TestClient::restart() {
  return application_.save_state();
}

}  // namespace headroom
