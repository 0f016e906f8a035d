#pragma once

// From a request's path to a file: all that the handler asks of the file system. The same code runs on a worker, where
// it gives up rather than wait for a disk, and then on the disk pool.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"
#include "server/handlers/files/demands.hpp"
#include "server/handlers/files/open_file.hpp"
#include "server/handlers/files/store.hpp"
#include "server/handlers/files/watches.hpp"

namespace headroom::handlers::files {

/// One route's settings. Constant, so any thread may read them.
struct Site {
  config::Files files;
  const std::vector<std::string>& private_paths;
  bool has_next;  ///< Another handler answers for what is missing.
};

/// Where a site is just now, with symlinks resolved.
struct Root {
  std::string path;  ///< With no final slash.
  std::vector<std::string> private_paths;
  bool is_in_memory = false;
};

/// All that chooses a file for a request.
struct Query {
  const Site* site;
  std::string_view path;  ///< Below the route's prefix: empty, or starting with '/'.
  Encodings encodings;
  bool may_compress;
  bool may_fall_back;

  bool operator==(const Query&) const = default;
};

struct Found {
  /// 200, 301 for a folder that lacks its slash, 403 or 404. Zero if `error` says why the lookup failed.
  int status = 404;
  int error = 0;

  // There is a file if one of these two is set, and then the rest describe it.
  Content content;
  std::shared_ptr<const OpenFile> file;

  Version version;
  std::string_view type;
  Encoding encoding = Encoding::identity;
  Store::Key gzip_key = 0;
  bool needs_gzip = false;   ///< `file` should be compressed, and has not been yet.
  bool may_vary = false;     ///< Other clients may get another encoding.
  bool is_stand_in = false;  ///< The fallback or the 404 page.
  bool is_stored = false;    ///< `content` is in the Store.
  bool is_watched = false;   ///< Any change to this result will be reported.

  [[nodiscard]] bool has_file() const noexcept { return content || file; }
  [[nodiscard]] std::uint64_t bytes() const noexcept { return content ? content->size() : version.bytes; }
  /// Takes the result of compression. Empty bytes mean that this file is to be sent as it is.
  void adopt_gzip(Content gzipped, bool stored) noexcept;
};

/// On a worker. If this fails, try look_up_patiently(). `root` is filled in if it is null.
[[nodiscard]] Found look_up_at_once(const Query& query, std::shared_ptr<const Root>& root, Watches& watches);

/// On the disk pool.
[[nodiscard]] Found look_up_patiently(const Query& query, std::shared_ptr<const Root> root);

/// Whether a segment of the path starts with a dot and is not ".well-known".
[[nodiscard]] bool is_hidden(std::string_view path) noexcept;

}  // namespace headroom::handlers::files
