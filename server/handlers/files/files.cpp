// A request is answered by the first of these that can:
//
//   1. Recent, this worker's ready answers. No lock, allocation or system call.
//   2. A lookup on the worker, which takes the bytes from the shared Store or the kernel's cache.
//   3. A SlowAnswer, which waits while other threads read the disk or compress.

#include "server/handlers/files/files.hpp"

#include <cstring>

#include "alloc/budget.hpp"
#include "log/log.hpp"
#include "server/handlers/files/compression.hpp"
#include "server/handlers/files/media_type.hpp"
#include "server/handlers/files/recent.hpp"

namespace headroom::handlers {
namespace files {
namespace {

/// What the routes of one worker share, so that a thousand of them cost no more watches or memory than one.
struct WorkerState {
  Recent recent;
  Compression::Queues compressions;

  static std::shared_ptr<WorkerState> of_this_thread() {
    thread_local std::weak_ptr<WorkerState> shared;
    std::shared_ptr<WorkerState> state = shared.lock();
    if (!state) shared = state = std::make_shared<WorkerState>();
    return state;
  }
};

class SlowAnswer final : public http::Operation {
 public:
  /// `found` has failed or needs gzip.
  SlowAnswer(http::Exchange& exchange, const Query& query, Found found, WorkerState& worker, http::Handler* next)
      : Operation{exchange},
        query_{query},
        found_{std::make_shared<Found>(std::move(found))},
        worker_{worker},
        next_{next} {}

 private:
  void run() override {
    if (exchange().state() != http::Exchange::State::handling || !has_looked_up()) return;
    if (found_->error != 0) return report_failure();
    if (found_->status == 404 && next_ != nullptr) return exchange().pass_to(*next_);
    if (found_->needs_gzip && !has_compressed()) return;
    Answer::respond(std::make_shared<Answer>(query_, std::move(*found_)), Demands{exchange().request.fields},
                    exchange());
  }

  bool has_looked_up() {
    if (lookup_) return lookup_->is_done();
    if (found_->error == 0) return true;
    // The job may outlast the request, so it takes its own copy of the path.
    lookup_.emplace(disk_pool(), *this,
                    [query = query_, path = std::string{query_.path}, root = worker_.recent.root_of(*query_.site),
                     found = found_]() mutable {
                      query.path = path;
                      *found = look_up_patiently(query, root);
                    });
    return false;
  }

  bool has_compressed() {
    try {
      if (!compression_) compression_.emplace(*found_, *this, worker_.compressions, worker_.recent);
      if (!compression_->advance()) return false;
    } catch (const std::bad_alloc&) {
      // The plain file needs next to no memory.
    }
    compression_.reset();
    return true;
  }

  void report_failure() {
    const int error = found_->error;
    const bool is_passing = error == EMFILE || error == ENFILE || error == ENOMEM || error == EAGAIN;
    if (static log::Throttle throttle; throttle.allows()) {
      log::error("cannot read {}{}: {}", query_.site->files.root, query_.path, std::strerror(error));
    }
    if (!is_passing) return exchange().respond_with_error(500, "The server cannot read this file.");
    worker_.recent.clear();  // It may hold descriptors.
    exchange().respond_with_error(503, "The server cannot read this file just now.", {"Retry-After", "1"});
  }

  void fail(const std::exception& error) noexcept override {
    compression_.reset();
    Operation::fail(error);
  }

  const Query query_;
  std::shared_ptr<Found> found_;
  WorkerState& worker_;
  http::Handler* const next_;
  std::optional<net::Job> lookup_;
  std::optional<Compression> compression_;
};

class FilesHandler final : public http::Handler {
 public:
  FilesHandler(const config::Settings& settings, const config::Route& route, http::Handler* next)
      : site_{route.files.value(), settings.private_paths, next != nullptr},
        next_{next},
        compresses_{route.gzip.value_or(true)} {}

  void handle(http::Exchange& exchange) override {
    const http::Request& request = exchange.request;
    if (!request.is_get_or_head()) return next_ != nullptr ? next_->handle(exchange) : name_methods(exchange);

    const Demands demands{request.fields};
    const Query query = query_for(request.path.substr(exchange.mount.size()), demands);
    std::shared_ptr<const Answer> answer = worker_->recent.find(query);
    if (!answer) answer = look_up(query, demands, exchange);
    if (!answer) return;
    if (answer->found().status == 404 && next_ != nullptr) return next_->handle(exchange);
    Answer::respond(std::move(answer), demands, exchange);
  }

  void reclaim() noexcept override {
    worker_->recent.clear();
    store_.clear();
  }

 private:
  [[nodiscard]] Query query_for(std::string_view path, const Demands& demands) const noexcept {
    const Encodings encodings = demands.encodings();
    const bool takes_gzip = std::ranges::find(encodings, Encoding::gzip) != encodings.end();
    return {.site = &site_,
            .path = path,
            .encodings = encodings,
            // A range must mean the same bytes every time, and gzip is made only when there is room.
            .may_compress = compresses_ && takes_gzip && demands.range.empty(),
            .may_fall_back = !site_.files.fallback.empty() && may_be_page(path, demands)};
  }

  /// A missing script or picture should be a 404, not a page that the browser cannot use.
  [[nodiscard]] static bool may_be_page(std::string_view path, const Demands& demands) noexcept {
    if (demands.accept.starts_with("text/html")) return true;
    const std::string_view type = media_type_of(path);
    return type == unknown_type || type == html_type;
  }

  /// Null if an operation has taken the request over.
  std::shared_ptr<const Answer> look_up(const Query& query, const Demands& demands, http::Exchange& exchange) {
    const alloc::AccountScope account{alloc::Account::connections};
    Found found = worker_->recent.look_up(query);
    if (found.error == 0 && !found.needs_gzip) return worker_->recent.add(query, std::move(found));
    if (found.needs_gzip && !demands.if_none_match.empty()) {
      // A client that has the gzip already need not wait for it to be made again.
      Found as_if_made = found;
      as_if_made.encoding = Encoding::gzip;
      auto answer = std::make_shared<const Answer>(query, std::move(as_if_made));
      if (answer->status_given(demands) == 304) return answer;
    }
    exchange.start<SlowAnswer>(query, std::move(found), *worker_, next_);
    return nullptr;
  }

  static void name_methods(http::Exchange& exchange) {
    constexpr http::Field allow{"Allow", "GET, HEAD, OPTIONS"};
    if (exchange.request.method != "OPTIONS") return exchange.respond_with_error(405, {}, allow);
    exchange.response.status = 204;
    exchange.response.fields.add(allow.name, allow.value);
    exchange.respond();
  }

  const Site site_;
  http::Handler* const next_;
  const bool compresses_;
  Store& store_ = Store::instance();
  std::shared_ptr<WorkerState> worker_ = WorkerState::of_this_thread();
};

}  // namespace
}  // namespace files

std::unique_ptr<http::Handler> make_files_handler(const config::Settings& settings, const config::Route& route,
                                                  http::Handler* next) {
  return std::make_unique<files::FilesHandler>(settings, route, next);
}

}  // namespace headroom::handlers
