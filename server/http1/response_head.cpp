#include "server/http1/response_head.hpp"

namespace headroom::http1 {

using enum Framing::Kind;

Framing choose_framing(const http::Exchange& exchange) noexcept {
  const http::Response& response = exchange.response;
  if (response.status == 101) return {until_close};
  if (response.status_forbids_body()) return {};
  if (response.body_bytes) return {length, *response.body_bytes};
  return {exchange.request.version == http::Version::http_1_1 ? chunked : until_close};
}

void write_response_head(const http::Exchange& exchange, Framing framing, bool keeps_alive, Batch& batch) {
  const http::Response& response = exchange.response;
  const auto add = [&batch](auto... parts) { (batch.add(std::string_view{parts}), ...); };

  add("HTTP/1.1 ");
  batch.add_number(response.status);
  add(" ", http::reason_phrase(response.status), "\r\n");
  if (!response.has_date) add("Date: ", http::current_date(), "\r\n");
  batch.add(response.fields.text());

  if (framing.kind == length) {
    add("Content-Length: ");
    batch.add_number(framing.bytes);
    add("\r\n");
  } else if (framing.kind == chunked) {
    add("Transfer-Encoding: chunked\r\n");
  }

  if (response.status == 101) {
    add("Connection: Upgrade\r\n");
  } else if (!keeps_alive) {
    add("Connection: close\r\n");
  } else if (exchange.request.version == http::Version::http_1_0) {
    add("Connection: keep-alive\r\n");
  }
  add("\r\n");
}

}  // namespace headroom::http1
