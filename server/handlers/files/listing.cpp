#include "server/handlers/files/listing.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/statfs.h>

#include <array>
#include <bit>
#include <climits>
#include <vector>

#include "alloc/budget.hpp"
#include "server/handlers/files/store.hpp"
#include "server/http/fields.hpp"

namespace headroom::handlers::files {
namespace {

/// Reading this many takes a few milliseconds, which is paid again after each change to the folder.
constexpr std::size_t names_max = 8192;
/// One missing name in a thousand then looks present, and takes the slow way.
constexpr std::size_t bytes_per_name = 8;

/// FNV-1a of the lower case, because a folder can be made to ignore case.
std::uint32_t hash_of(std::string_view name) noexcept {
  std::uint32_t hash = 2166136261U;
  for (const char character : name) hash = (hash ^ static_cast<unsigned char>(http::to_lower(character))) * 16777619U;
  return hash;
}

struct Bit {
  Bit(std::uint32_t hash, const std::string& filter) noexcept
      : byte{hash / CHAR_BIT % filter.size()}, mask{static_cast<char>(1U << (hash % CHAR_BIT))} {}

  std::size_t byte;
  char mask;
};

std::array<Bit, 2> bits_of(std::uint32_t hash, const std::string& filter) noexcept {
  return {Bit{hash, filter}, Bit{std::rotl(hash, 16), filter}};
}

/// The last folder on a path that the kernel has at hand.
struct Folder {
  os::Descriptor descriptor;
  std::string_view next_name;  ///< Empty if there is no such folder.
  Store::Key key = 0;
  Version version;
};

Folder deepest_folder(std::string_view path, std::string_view root, int flags) {
  Folder folder;
  // From the root down, so that a long path of made-up names costs no more than a short one.
  for (std::size_t end = root.size(); end < path.size();) {
    os::Descriptor deeper = open_resolving(std::string{path.substr(0, end)}, flags | O_DIRECTORY, RESOLVE_CACHED);
    if (!deeper) break;
    const std::size_t start = end + 1;
    end = path.find('/', start);
    folder = {std::move(deeper), path.substr(start, end - start)};
  }
  struct stat status {};
  if (::fstat(folder.descriptor.get(), &status) != 0) return {};
  folder.key = status.st_ino ^ (status.st_dev << 40U);
  folder.version = Version::of(status);
  return folder;
}

/// On others, such as FUSE, a folder may have entries that it does not list, or gain them without changing its date.
bool lists_dependably(const os::Descriptor& folder) noexcept {
  struct statfs system {};
  if (::fstatfs(folder.get(), &system) != 0) return false;
  const auto type = static_cast<std::uint32_t>(system.f_type);
  return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
         type == OVERLAYFS_SUPER_MAGIC;
}

/// Nothing if the folder is too large or cannot be read to its end.
std::vector<std::uint32_t> hash_names(os::Descriptor folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> stream{::fdopendir(folder.get()), &::closedir};
  if (!stream) return {};
  folder.release();
  std::vector<std::uint32_t> hashes;
  while (hashes.size() <= names_max) {
    errno = 0;
    const dirent* const entry = ::readdir(stream.get());
    if (entry == nullptr && errno == 0) return hashes;
    if (entry == nullptr) break;
    hashes.push_back(hash_of(entry->d_name));
  }
  return {};
}

}  // namespace

void learn_listing_above(std::string_view path, std::string_view root) {
  Store& store = Store::instance();
  Folder folder = deepest_folder(path, root, O_RDONLY);
  if (folder.next_name.empty() || store.find(folder.key, folder.version)) return;
  if (!folder.version.is_settled() || !lists_dependably(folder.descriptor) || !store.make_room(names_max)) return;

  const std::vector<std::uint32_t> hashes = hash_names(std::move(folder.descriptor));
  const alloc::AccountScope account{alloc::Account::file_cache};
  auto filter = std::make_shared<std::string>(hashes.size() * bytes_per_name, '\0');
  for (const std::uint32_t hash : hashes) {
    for (const Bit bit : bits_of(hash, *filter))
      (*filter)[bit.byte] = static_cast<char>((*filter)[bit.byte] | bit.mask);
  }
  store.keep(folder.key, folder.version, std::move(filter));  // Even if empty, so that nobody tries again.
}

bool is_known_absent(std::string_view path, std::string_view root, Watches& watches) {
  const Folder folder = deepest_folder(path, root, O_PATH);
  if (folder.next_name.empty()) return false;
  const Content listing = Store::instance().find(folder.key, folder.version);
  if (Content* const kept = watches.find({path.data(), folder.next_name.data() - 1})) *kept = listing;
  return lacks(listing, folder.next_name);
}

bool lacks(const Content& listing, std::string_view name) noexcept {
  if (!listing || listing->empty() || name.empty()) return false;
  // Only the file system knows which other spellings it takes for a name that is not ASCII.
  if (std::ranges::any_of(name, [](unsigned char byte) { return byte > SCHAR_MAX; })) return false;
  return std::ranges::any_of(bits_of(hash_of(name), *listing),
                             [&](const Bit& bit) { return ((*listing)[bit.byte] & bit.mask) == 0; });
}

}  // namespace headroom::handlers::files
