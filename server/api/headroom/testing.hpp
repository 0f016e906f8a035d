#pragma once

// Runs an app's routes in a unit test: on the calling thread, with no socket, no daemon and no memory cap.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <headroom/app.hpp>

namespace headroom {

/// Names and values, in order.
using TestHeaders = std::vector<std::pair<std::string, std::string>>;

/// What a client would get. An event stream or a WebSocket stays open while this lives; it must not outlive the App.
class TestReply {
 public:
  int status = 0;       ///< 101 for a WebSocket.
  TestHeaders headers;  ///< The app's, without those that the server adds, such as Date and Content-Length.
  std::string body;     ///< All of it, for a file or a stream too. Empty for HEAD.

  /// The first header of this name, in any letter case.
  [[nodiscard]] std::optional<std::string> header(std::string_view name) const;

  /// What the app has pushed since the last call: a WebSocket's messages, or events as they go on the wire.
  [[nodiscard]] std::vector<std::string> receive();
  /// Gives a message to the WebSocket's on_message. Throws std::logic_error unless this is an open WebSocket.
  void send(std::string message, bool is_binary = false);
  /// The code with which the app closed an event stream or a WebSocket, if it has.
  [[nodiscard]] std::optional<std::uint16_t> close_code() const noexcept;

 private:
  friend class TestClient;
  struct Live;

  std::shared_ptr<Live> live_;
};

/// Sends requests through an app's middleware and routes. What would go to a folder or the configured site gets 404.
class TestClient {
 public:
  /// Runs the on_start() hooks, and then restores `state`, if it is what another client's restart() returned.
  explicit TestClient(App& app, const std::optional<std::string>& state = std::nullopt);

  /// Any request, from 127.0.0.1 to the host "localhost". `target` is the path and the query, as in a URL.
  /// Throws std::runtime_error if a streamed reply fails halfway.
  TestReply request(std::string_view method, std::string_view target, std::string_view body = {},
                    const TestHeaders& headers = {});
  /// request() for GET.
  TestReply get(std::string_view target, const TestHeaders& headers = {}) {
    return request("GET", target, {}, headers);
  }
  /// request() for POST.
  TestReply post(std::string_view target, std::string_view body, std::string_view content_type,
                 TestHeaders headers = {});
  /// Opens a WebSocket.
  TestReply websocket(std::string_view target, TestHeaders headers = {});

  /// Runs the on_pressure() hooks.
  void press();
  /// Runs the on_flush() hooks, and returns the state that carry() would take to the next generation.
  [[nodiscard]] std::string restart();

 private:
  const detail::Application& application_;
};

}  // namespace headroom
