#include "server/http1/head.hpp"

#include <limits>

#include <boost/beast/http/basic_parser.hpp>

namespace headroom::http1 {
namespace {

namespace beast = boost::beast;
using beast::error_code;
using Text = beast::string_view;

/// Records views of a head. It is never shown a body: BodyReader decodes those.
template <bool IsRequest>
class ViewParser final : public beast::http::basic_parser<IsRequest> {
 public:
  ViewParser(std::string_view text, std::vector<http::Field>& fields, std::size_t fields_max)
      : text_{text}, fields_{fields}, fields_max_{fields_max} {
    this->header_limit(std::numeric_limits<std::uint32_t>::max());
    this->body_limit(std::numeric_limits<std::uint64_t>::max());
    error_code error;
    this->put(boost::asio::const_buffer{text.data(), text.size()}, error);
    if (error) refuse(error == beast::http::error::bad_version && is_other_version() ? 505 : 400, explain(error));
    if (is_chunked && head.content_length) refuse(400, "It has both Transfer-Encoding and Content-Length.");
    if (is_chunked && version == 10) refuse(400, "HTTP/1.0 has no Transfer-Encoding.");
    head.keeps_alive = !says_close_ && (version == 11 || says_keep_alive_);
    head.wants_upgrade = version == 11 && says_upgrade_ && has_upgrade_;
  }

  void refuse(int status, std::string_view fault) noexcept {
    if (head.fault_status == 0) head = {.fault_status = status, .fault = fault};
  }

  Head head;
  std::string_view method;
  std::string_view target;
  std::string_view host;
  int version = 11;
  int host_count = 0;
  bool is_chunked = false;

 private:
  [[nodiscard]] bool is_other_version() const noexcept {
    const std::string_view line = text_.substr(0, text_.find('\r'));
    return line.size() > 8 && line.substr(line.size() - 8).starts_with("HTTP/") && !line.ends_with("/1.1");
  }

  static std::string_view explain(const error_code& error) noexcept {
    using enum beast::http::error;
    if (error == bad_method) return "The method is malformed.";
    if (error == bad_target) return "The target is malformed.";
    if (error == bad_version) return "The version is not HTTP/1.0 or HTTP/1.1, followed by CR LF.";
    if (error == bad_content_length) return "Content-Length is not one number.";
    if (error == bad_transfer_encoding) return "Transfer-Encoding contradicts another field.";
    if (error == bad_field || error == bad_value) return "A field is malformed.";
    return "The head is malformed; each line must end in CR LF.";
  }

  void on_request_impl(beast::http::verb /*verb*/, Text method_text, Text target_text, int number,
                       error_code& /*error*/) override {
    method = method_text;
    target = target_text;
    version = number;
  }

  void on_response_impl(int status, Text /*reason*/, int number, error_code& /*error*/) override {
    head.status = status;
    version = number;
  }

  void on_field_impl(beast::http::field known, Text name, Text value_text, error_code& /*error*/) override {
    const std::string_view value = value_text;
    // Beast skips a fold that comes before the value, and joins other folded lines in a buffer of its own.
    const bool is_folded = std::less{}(value.data(), text_.begin()) || std::less{}(text_.end(), value.data()) ||
                           std::find(name.end(), value.data(), '\n') != value.data();
    if (is_folded) return refuse(400, "A field is folded over several lines.");
    if (fields_.size() == fields_max_) return refuse(431, "It has more fields than the server's limit.");
    fields_.push_back({name, value});

    using beast::http::field;
    if (known == field::host) {
      host = value;
      ++host_count;
    } else if (known == field::connection) {
      says_close_ |= http::list_contains(value, "close");
      says_keep_alive_ |= http::list_contains(value, "keep-alive");
      says_upgrade_ |= http::list_contains(value, "upgrade");
    } else if (known == field::content_length) {
      const auto length = http::parse_decimal(value);
      if (!length || head.content_length.value_or(*length) != *length) refuse(400, "Content-Length is not one number.");
      head.content_length = length;
    } else if (known == field::transfer_encoding) {
      if (std::exchange(is_chunked, true) || !http::equal_ignoring_case(value, "chunked")) {
        refuse(value.ends_with(" chunked") ? 501 : 400, "The only Transfer-Encoding understood is a single chunked.");
      }
    } else if (known == field::expect && IsRequest && version == 11) {
      head.expects_continue = true;
      if (!http::equal_ignoring_case(value, "100-continue")) refuse(417, "The only Expect understood is 100-continue.");
    } else if (known == field::upgrade) {
      has_upgrade_ = true;
    }
  }

  void on_header_impl(error_code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, error_code& /*error*/) override {}
  std::size_t on_body_impl(Text /*body*/, error_code& /*error*/) override { return 0; }
  void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/, error_code& /*error*/) override {}
  std::size_t on_chunk_body_impl(std::uint64_t /*rest*/, Text /*body*/, error_code& /*error*/) override { return 0; }
  void on_finish_impl(error_code& /*error*/) override {}
  // Later versions of Beast require this, and 1.81 has nothing for it to override.
  // NOLINTNEXTLINE(modernize-use-override)
  virtual void on_trailer_field_impl(beast::http::field /*known*/, Text /*name*/, Text /*value*/,
                                     error_code& /*error*/) final {}

  std::string_view text_;
  std::vector<http::Field>& fields_;
  std::size_t fields_max_;
  bool says_close_ = false;
  bool says_keep_alive_ = false;
  bool says_upgrade_ = false;
  bool has_upgrade_ = false;
};

/// RFC 9112 3.2.2: in "GET http://host/path", the target's host counts and the Host field does not.
void split_absolute_target(http::Request& request) {
  const std::size_t scheme_end = request.target.find("://");
  const std::string_view scheme = request.target.substr(0, scheme_end);
  if (scheme_end == std::string_view::npos) return;
  if (!http::equal_ignoring_case(scheme, "http") && !http::equal_ignoring_case(scheme, "https")) return;

  const std::string_view rest = request.target.substr(scheme_end + 3);
  request.authority = rest.substr(0, rest.find_first_of("/?"));
  request.target = rest.substr(request.authority.size());
  if (request.target.starts_with('/')) return;
  // There is no path. The head stays as it came, so the target is made up elsewhere.
  request.target = request.decoded_path = '/' + std::string{request.target};
}

}  // namespace

std::size_t HeadFinder::find(std::string_view bytes) noexcept {
  for (std::size_t end = bytes.find('\n', searched_); end != std::string_view::npos; end = bytes.find('\n', end + 1)) {
    const std::string_view before = bytes.substr(0, end);
    if (before.ends_with("\n\r") || before.ends_with('\n')) {
      searched_ = 0;
      return end + 1;
    }
  }
  searched_ = bytes.size();
  return 0;
}

Head parse_request_head(http::Request& request, std::size_t fields_max) {
  ViewParser<true> parser{request.head, request.fields, fields_max};
  request.method = parser.method;
  request.target = parser.target;
  request.authority = parser.host;
  request.version = parser.version == 10 ? http::Version::http_1_0 : http::Version::http_1_1;
  if (parser.host_count > 1 || (parser.host.empty() && parser.version == 11)) {
    parser.refuse(400, "It must have exactly one Host field.");
  }
  if (request.method == "CONNECT") parser.refuse(501, "This is not a forward proxy.");
  if (!request.target.starts_with('/')) split_absolute_target(request);

  Head& head = parser.head;
  if (parser.is_chunked) {
    head.framing = {Framing::Kind::chunked};
  } else if (head.content_length) {
    head.framing = {Framing::Kind::length, *head.content_length};
  }
  return head;
}

Head parse_response_head(std::string& text, bool answers_head, std::vector<http::Field>& fields) {
  // Beast insists on the space before the reason, which some servers leave out with it.
  constexpr std::size_t status_end = std::string_view{"HTTP/1.1 200"}.size();
  if (text.size() > status_end && text[status_end] == '\r') text.insert(status_end, 1, ' ');

  ViewParser<false> parser{text, fields, std::numeric_limits<std::size_t>::max()};
  Head& head = parser.head;
  if (head.status < 100 || head.status > 599) parser.refuse(400, "The status is not between 100 and 599.");
  if (answers_head || head.status < 200 || head.status == 204 || head.status == 304) return head;
  if (parser.is_chunked) {
    head.framing = {Framing::Kind::chunked};
  } else if (head.content_length) {
    head.framing = {Framing::Kind::length, *head.content_length};
  } else {
    head.framing = {Framing::Kind::until_close};
    head.keeps_alive = false;
  }
  return head;
}

}  // namespace headroom::http1
