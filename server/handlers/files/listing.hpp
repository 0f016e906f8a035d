#pragma once

// The kernel cannot say without the disk that it has never heard of a name, so each new 404 would cost a trip to the
// disk pool. A folder's listing, kept in the Store as a Bloom filter until the folder changes, says so at once.

#include <string_view>

#include "server/handlers/files/watches.hpp"

namespace headroom::handlers::files {

/// On the disk pool, for a path that has turned out to be missing: reads the folder that lacks it, unless its listing
/// is known already or would not be dependable. `root` is a prefix of `path`.
void learn_listing_above(std::string_view path, std::string_view root);

/// True only if the path is sure to be missing. Never waits. It leaves the listing with the folder's watch, if any.
[[nodiscard]] bool is_known_absent(std::string_view path, std::string_view root, Watches& watches);

/// True only if the folder is sure to have no such name. The listing may be null.
[[nodiscard]] bool lacks(const Content& listing, std::string_view name) noexcept;

}  // namespace headroom::handlers::files
