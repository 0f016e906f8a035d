// A request's form fields and uploads, in either of the encodings that browsers use.

#include <algorithm>

#include "server/app/call.hpp"
#include "server/app/url_encoding.hpp"

namespace headroom {
namespace {

constexpr const char* field_kind = "form field";

bool is_multipart(const detail::Call& call) noexcept {
  return http::equal_ignoring_case(call.media_type(), "multipart/form-data");
}

const std::vector<detail::Part>& parts_of(const detail::Call& call) {
  auto& parts = call.scratch->parts;
  if (!parts) parts = detail::split_multipart(call.content, call.request.field("Content-Type").value_or(""));
  return *parts;
}

std::vector<Value> find_fields(const detail::Call& call, const Request& request, std::string_view name,
                               std::size_t count_max) {
  if (call.content.size() == 0) return {};
  if (http::equal_ignoring_case(call.media_type(), "application/x-www-form-urlencoded")) {
    return detail::find_encoded(request.body(), field_kind, name, count_max);
  }
  if (!is_multipart(call)) {
    throw HttpError{415,
                    "The header \"Content-Type\" must be application/x-www-form-urlencoded or multipart/form-data."};
  }
  std::vector<Value> values;
  std::uint64_t loaded_bytes = 0;
  for (const detail::Part& part : parts_of(call)) {
    if (part.name != name || part.filename || values.size() == count_max) continue;
    call.check_loadable(loaded_bytes += part.content.size());
    values.emplace_back(field_kind, name, part.content.load());
  }
  return values;
}

Upload make_upload(const detail::Part& part, std::string_view path) {
  const Value filename{"name of the file in", part.name, std::string{path.substr(path.find_last_of("/\\") + 1)}};
  Upload upload{filename.text(), part.content_type, part.content};
  if (upload.filename.empty() || upload.filename == "." || upload.filename == ".." ||
      !http::is_field_value(upload.filename)) {
    filename.reject("is not one that a file can have");
  }
  if (upload.content_type.empty()) upload.content_type = "application/octet-stream";
  return upload;
}

}  // namespace

Value Request::form(std::string_view name) const {
  return detail::first_of(find_fields(call_, *this, name, 1), field_kind, name);
}

std::vector<Value> Request::form_all(std::string_view name) const {
  return find_fields(call_, *this, name, std::numeric_limits<std::size_t>::max());
}

Upload Request::upload(std::string_view name) const {
  std::vector<Upload> all = uploads(name);
  if (all.empty()) {
    Value{"file", name, std::nullopt}.reject(is_multipart(call_) ? "is missing"
                                                                 : "must be sent as multipart/form-data");
  }
  return std::move(all.front());
}

std::vector<Upload> Request::uploads(std::string_view name) const {
  std::vector<Upload> all;
  if (!is_multipart(call_)) return all;
  for (const detail::Part& part : parts_of(call_)) {
    if (part.name == name && part.filename && !part.filename->empty()) all.push_back(make_upload(part, *part.filename));
  }
  return all;
}

}  // namespace headroom
