#include "server/handlers/files/answer.hpp"

#include <array>

#include <fmt/core.h>

#include "alloc/budget.hpp"
#include "server/handlers/files/file_body.hpp"

namespace headroom::handlers::files {
namespace {

/// Reading this much takes fewer system calls than sendfile does, with its check that the disk is not needed.
constexpr std::uint64_t read_range_max_bytes = 8 * config::kibibyte;

/// Short text, made without the heap.
class Text {
 public:
  template <class... Arguments>
  explicit Text(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    const auto end = fmt::format_to_n(bytes_.data(), bytes_.size(), format, std::forward<Arguments>(arguments)...).out;
    size_ = end - bytes_.data();
  }

  [[nodiscard]] std::string_view view() const noexcept { return {bytes_.data(), size_}; }

 private:
  std::array<char, 80> bytes_;
  std::size_t size_ = 0;
};

Text content_range(ByteRange range, std::uint64_t file_bytes) {
  return Text{"bytes {}-{}/{}", range.offset, range.end() - 1, file_bytes};
}

void redirect_to_folder(http::Exchange& exchange) {
  const http::Request& request = exchange.request;
  std::string location = http::percent_encode_path(request.path) + '/';
  if (!request.query.empty()) location.append("?").append(request.query);
  exchange.respond_with_error(301, {}, {"Location", location});
}

}  // namespace

Answer::Answer(const Query& query, Found found) : path_{query.path}, query_{query}, found_{std::move(found)} {
  query_.path = path_;
  if (found_.has_file()) write_fields();
}

void Answer::write_fields() {
  constexpr std::size_t usual_fields_bytes = 223;
  fields_.reserve(usual_fields_bytes);
  const bool is_encoded = found_.encoding != Encoding::identity;
  const std::time_t modified =
      std::min(std::chrono::system_clock::to_time_t(found_.version.modified), std::time(nullptr));
  // A stand-in must give way as soon as the real file, or the next release, is there.
  const std::string_view cache_control =
      found_.is_stand_in ? std::string_view{"no-cache"} : query_.site->files.cache_control;

  if (found_.status == 200) {
    fields_.add("ETag", Text{"\"{:016x}{}\"", found_.version.fingerprint(), suffix_of(found_.encoding)}.view());
    fields_.add("Last-Modified", http::format_date(modified));
  }
  if (!cache_control.empty()) fields_.add("Cache-Control", cache_control);
  if (found_.may_vary) fields_.add("Vary", "Accept-Encoding");
  unmodified_size_ = fields_.text().size();
  if (is_encoded) fields_.add("Content-Encoding", name_of(found_.encoding));
  if (found_.status == 200 && !is_encoded) fields_.add("Accept-Ranges", "bytes");
  untyped_size_ = fields_.text().size();
  fields_.add("Content-Type", found_.type);

  if (found_.status == 200) {
    std::string_view lines = fields_.text();
    validators_ = {http::FieldLines::take_field(lines).value, http::FieldLines::take_field(lines).value, modified};
  }
}

void Answer::respond(std::shared_ptr<const Answer> answer, const Demands& demands, http::Exchange& exchange) {
  const Found& found = answer->found_;
  http::Response& response = exchange.response;
  if (found.status == 301) return redirect_to_folder(exchange);
  if (found.status == 403) return exchange.respond_with_error(403, "The server may not read this file.");

  const std::string_view fields = answer->fields_.text();
  response.status = answer->status_given(demands);
  if (response.status == 412) return exchange.respond_with_error(412);
  if (response.status == 304) {
    response.fields.add_lines(fields.substr(0, answer->unmodified_size_));
    return exchange.respond();
  }
  if (!found.has_file()) {
    response.fields.add_lines("Content-Type: text/plain; charset=utf-8\r\n");
    response.set_body("404 Not Found\n", nullptr);
    return exchange.respond();
  }

  ByteRange range{0, found.bytes()};
  if (response.status == 200 && demands.wants_range_of(answer->validators_)) {
    const Ranges ranges{demands.range, found.bytes()};
    if (ranges.verdict() == Ranges::Verdict::unsatisfiable) {
      return exchange.respond_with_error(416, {}, {"Content-Range", Text{"bytes */{}", found.bytes()}.view()});
    }
    if (ranges.verdict() == Ranges::Verdict::partial && ranges.parts().size() == 1) {
      range = ranges.parts().front();
      response.status = 206;
      response.fields.add("Content-Range", content_range(range, found.bytes()).view());
    } else if (ranges.verdict() == Ranges::Verdict::partial && found.encoding == Encoding::identity) {
      // Only unencoded, since clients would take Content-Encoding to be about the multipart wrapping.
      answer->set_ranges(ranges.parts(), response);
      return exchange.respond();
    }
  }
  response.fields.add_lines(fields);
  set_body(std::move(answer), range, response);
  exchange.respond();
}

void Answer::set_body(std::shared_ptr<const Answer> answer, ByteRange range, http::Response& response) {
  if (const Content& content = answer->found_.content) {
    const std::string_view bytes = std::string_view{*content}.substr(range.offset, range.size);
    response.set_body(bytes, std::move(answer));
  } else {
    const alloc::AccountScope account{alloc::Account::connections};
    if (range.size <= read_range_max_bytes) {
      const OpenFile& file = *answer->found_.file;
      std::string bytes(range.size, '\0');
      if (file.read(bytes, range.offset, MayWait::no) && file.is_intact()) return response.set_body(std::move(bytes));
    }
    response.set_body(std::make_unique<FileBody>(answer->found_.file, range), range.size);
  }
}

void Answer::set_ranges(std::span<const ByteRange> ranges, http::Response& response) const {
  const alloc::AccountScope account{alloc::Account::connections};
  // No file can contain its own fingerprint, which depends on when it was written.
  const Text boundary{"part-{:016x}", found_.version.fingerprint()};
  response.status = 206;
  response.fields.add_lines(std::string_view{fields_.text()}.substr(0, untyped_size_));
  response.fields.add("Content-Type", Text{"multipart/byteranges; boundary={}", boundary.view()}.view());

  std::vector<Part> parts;
  for (const ByteRange range : ranges) {
    parts.push_back({fmt::format("\r\n--{}\r\nContent-Type: {}\r\nContent-Range: {}\r\n\r\n", boundary.view(),
                                 found_.type, content_range(range, found_.bytes()).view()),
                     range});
  }
  parts.push_back({fmt::format("\r\n--{}--\r\n", boundary.view()), {}});

  if (found_.content) {
    std::string body;
    for (const Part& part : parts)
      body.append(part.preamble).append(*found_.content, part.range.offset, part.range.size);
    response.set_body(std::move(body));
  } else {
    std::uint64_t bytes = 0;
    for (const Part& part : parts) bytes += part.preamble.size() + part.range.size;
    response.set_body(std::make_unique<FileBody>(found_.file, std::move(parts)), bytes);
  }
}

}  // namespace headroom::handlers::files
