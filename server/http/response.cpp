#include "server/http/response.hpp"

#include <array>
#include <chrono>

#include <boost/beast/http/status.hpp>
#include <fmt/core.h>

namespace headroom::http {
namespace {

using DateText = std::array<char, 29>;

DateText write_date(std::time_t time) noexcept {
  using namespace std::chrono;
  const sys_seconds instant{seconds{time}};
  const sys_days midnight = floor<days>(instant);
  const year_month_day date{midnight};
  const hh_mm_ss clock{instant - midnight};
  const auto name = [](std::string_view names, std::size_t index) { return names.substr(3 * index, 3); };

  DateText text{};
  fmt::format_to_n(text.data(), text.size(), "{}, {:02} {} {:04} {:02}:{:02}:{:02} GMT",
                   name("SunMonTueWedThuFriSat", weekday{midnight}.c_encoding()), unsigned{date.day()},
                   name("JanFebMarAprMayJunJulAugSepOctNovDec", unsigned{date.month()} - 1), int{date.year()},
                   clock.hours().count(), clock.minutes().count(), clock.seconds().count());
  return text;
}

}  // namespace

void Response::set_body(std::string bytes) noexcept {
  borrow_body(memory_, bytes.size());
  memory_.assign(std::move(bytes));
}

void Response::set_body(std::string_view bytes, std::shared_ptr<const void> owner) noexcept {
  borrow_body(memory_, bytes.size());
  memory_.assign(bytes, std::move(owner));
}

void Response::set_body(std::unique_ptr<Body> body, std::optional<std::uint64_t> bytes) noexcept {
  borrow_body(*body, bytes);
  owned_ = std::move(body);
}

void Response::borrow_body(Body& body, std::optional<std::uint64_t> bytes) noexcept {
  body_ = &body;
  body_bytes = bytes;
}

void Response::clear() noexcept {
  status = 200;
  has_date = false;
  fields.clear();
  owned_.reset();
  memory_.clear();
  borrow_body(memory_, 0);
}

std::string_view reason_phrase(int status) noexcept {
  namespace beast = boost::beast::http;
  const beast::status known = beast::int_to_status(status);
  if (known == beast::status::unknown) return {};
  const auto phrase = beast::obsolete_reason(known);
  return {phrase.data(), phrase.size()};
}

std::string error_page(int status, std::string_view explanation) {
  std::string page = std::to_string(status).append(" ").append(reason_phrase(status)) += '\n';
  if (!explanation.empty()) page.append(explanation) += '\n';
  return page;
}

std::string format_date(std::time_t time) {
  const DateText text = write_date(time);
  return {text.begin(), text.end()};
}

std::string_view current_date() noexcept {
  thread_local std::time_t second = 0;
  thread_local DateText text{};
  if (const std::time_t now = std::time(nullptr); now != second) text = write_date(second = now);
  return {text.data(), text.size()};
}

}  // namespace headroom::http
