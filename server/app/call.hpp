#pragma once

#include <any>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "server/app/application.hpp"
#include "server/app/multipart.hpp"
#include "server/app/sequel.hpp"
#include "server/http/exchange.hpp"

namespace headroom::detail {

/// Where a request came from. Finding the address costs a system call, so on a worker that waits until it is asked for.
struct Origin {
  [[nodiscard]] os::IpAddress find_address() const;

  const http::Exchange* exchange = nullptr;
  const config::Settings* settings = nullptr;
  std::optional<os::IpAddress> address;
  bool is_secure = false;
};

/// One request's way through the middleware and the handler. It needs no worker, so a pool or a test can run it too.
class Call {
 public:
  enum class Outcome : std::uint8_t { replied, for_the_site, out_of_memory };

  /// What the call makes for its own use. It lives in the app's account, and only while run() does.
  struct Scratch {
    std::optional<std::string> body;
    std::optional<std::vector<Part>> parts;
    std::vector<std::any> attachments;
  };

  /// A stretch of a file to be sent as the reply's body.
  struct FileReply {
    os::Descriptor file;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  Call(const Application& declared, const http::Request& received, http::FieldLines& reply_fields) noexcept
      : application{declared},
        request{received},
        fields{reply_fields},
        match{declared.router.find(received.method, received.path)} {}

  /// The caller holds the turn.
  void run() noexcept;
  /// Runs the next layer of middleware, or else the handler.
  void proceed();

  [[nodiscard]] const Endpoint& endpoint() const noexcept {
    return match.endpoint != nullptr ? *match.endpoint : application.unrouted;
  }
  /// Throws the 413 if `bytes` of the body are too many to load.
  void check_loadable(std::uint64_t bytes) const;
  /// The request's Content-Type without its parameters.
  [[nodiscard]] std::string_view media_type() const noexcept;
  /// `type_line` is a whole line of FieldLines, or empty if the type has been set.
  void set_reply(std::string body, std::string_view type_line);
  /// Makes the reply's body a sequel, with an outbox if a kind is given.
  Sequel& begin_sequel(std::optional<Outbox::Kind> kind);
  /// Forgets the reply's body, of whichever kind.
  void drop_body() noexcept;

  const Application& application;
  const http::Request& request;
  http::FieldLines& fields;  ///< The reply's, in Headroom's memory.
  const Match match;

  Content content;
  Origin origin;
  bool may_upgrade = false;
  bool site_may_answer = false;  ///< For a request that has no route.

  Scratch* scratch = nullptr;
  Outcome outcome = Outcome::replied;
  int status = 200;
  std::string reply;
  FileReply file_reply;
  SequelPointer sequel;

 private:
  void answer_without_route();
  void answer_with_error(int code, std::string_view explanation);
  void answer_exception();

  Request app_request_{*this};
  Response app_response_{*this};
  std::size_t next_layer_ = 0;
};

}  // namespace headroom::detail
