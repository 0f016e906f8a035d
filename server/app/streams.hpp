#pragma once

// The bodies of replies that go on after their handlers.

#include <memory>
#include <string_view>

#include "server/app/pushed_body.hpp"

namespace headroom::detail {

[[nodiscard]] std::unique_ptr<http::Body> make_produced_body(SequelPointer sequel);
[[nodiscard]] std::unique_ptr<PushedBody> make_event_body(SequelPointer sequel);
/// `tunnel` is what the client sends.
[[nodiscard]] std::unique_ptr<PushedBody> make_websocket_body(SequelPointer sequel, http::Body& tunnel);

/// Throws std::invalid_argument unless it is UTF-8.
[[nodiscard]] Parcel make_text_frame(std::string_view text);
/// The payload of a frame that the server made.
[[nodiscard]] std::string_view frame_payload(std::string_view frame) noexcept;

}  // namespace headroom::detail
