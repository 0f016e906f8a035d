#include "server/handlers/admin/pages.hpp"

#include <array>

#include <nlohmann/json.hpp>

#include "alloc/profile.hpp"
#include "watchdog/report/views.hpp"

namespace headroom::handlers {
namespace {

using AnswerPointer = std::shared_ptr<Answer>;

struct FixedPage {
  std::string_view path;
  std::string_view content_type;
  std::string_view body;
};

constexpr std::string_view dashboard_page{
#include "embedded/index.html.inc"
};
constexpr std::string_view dashboard_style{
#include "embedded/dashboard.css.inc"
};
constexpr std::string_view dashboard_script{
#include "embedded/dashboard.js.inc"
};

constexpr auto fixed_pages = std::to_array<FixedPage>({
    {"/healthz", plain_text_type, "ok\n"},
    {"/", "text/html; charset=utf-8", dashboard_page},
    {"/dashboard.css", "text/css; charset=utf-8", dashboard_style},
    {"/dashboard.js", "text/javascript; charset=utf-8", dashboard_script},
});

nlohmann::json stats_of(Overseer& overseer) {
  return overseer.reporter().to_json(overseer.snapshot());
}

void send_stats(Overseer& overseer, const AnswerPointer& answer) {
  answer->send(200, report::serialize(stats_of(overseer)), "application/json");
}

void send_stats_and_history(Overseer& overseer, const AnswerPointer& answer) {
  nlohmann::json stats = stats_of(overseer);
  stats["history"] = overseer.reporter().history();
  answer->send(200, report::serialize(stats, report::Layout::compact), "application/json");
}

void send_room(Overseer& overseer, const AnswerPointer& answer) {
  answer->send(200, report::render_room(stats_of(overseer)));
}

void send_metrics(Overseer& overseer, const AnswerPointer& answer) {
  answer->send(200, report::render_metrics(stats_of(overseer)), "text/plain; version=0.0.4; charset=utf-8");
}

void send_heap_profile(Overseer& /*overseer*/, const AnswerPointer& answer) {
  std::string profile = alloc::dump_profile();
  if (profile.empty()) return answer->send(404, "There is a heap profile only for a C++ app, with heap_profile on.\n");
  answer->send(200, std::move(profile));
}

}  // namespace

void serve_admin_page(http::Exchange& exchange, std::string_view path, Courier& courier) {
  if (!exchange.request.is_get_or_head()) {
    return exchange.respond_with_error(405, "The admin pages are read-only.", {"Allow", "GET, HEAD"});
  }
  for (const FixedPage& page : fixed_pages) {
    if (page.path != path) continue;
    begin_admin_page(exchange.response, page.content_type);
    exchange.response.set_body(page.body, nullptr);
    return exchange.respond();
  }
  if (path == "/stats") {
    return courier.send_in_turn(exchange, exchange.request.query == "history" ? send_stats_and_history : send_stats);
  }
  if (path == "/room") return courier.send_in_turn(exchange, send_room);
  if (path == "/metrics") return courier.send_in_turn(exchange, send_metrics);
  if (path == "/heap") return courier.send_in_turn(exchange, send_heap_profile);
  exchange.respond_with_error(404, "The admin pages are /, /stats, /room, /metrics, /healthz and /heap.");
}

}  // namespace headroom::handlers
