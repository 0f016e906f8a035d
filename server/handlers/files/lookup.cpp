#include "server/handlers/files/lookup.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sys/statfs.h>

#include <atomic>
#include <climits>
#include <cstring>
#include <set>

#include "alloc/budget.hpp"
#include "log/log.hpp"
#include "server/handlers/files/listing.hpp"
#include "server/handlers/files/media_type.hpp"
#include "server/handlers/gzip.hpp"
#include "server/http/request.hpp"

namespace headroom::handlers::files {
namespace {

/// Up to here, a copy from memory costs less than sendfile.
constexpr std::uint64_t small_file_max_bytes = 64 * config::kibibyte;
/// The first client waits while a file is compressed, about a second at this size.
constexpr std::uint64_t gzip_source_max_bytes = 32 * config::mebibyte;
/// A precompressed file that is older than its source is stale, but a copy of both may write them in either order.
constexpr std::chrono::seconds precompressed_lead_max{2};

/// O_NONBLOCK, or a FIFO would wait for a writer.
constexpr int for_reading = O_RDONLY | O_NONBLOCK | O_NOCTTY;

bool means_absent(int error) noexcept {
  return error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG || error == ELOOP || error == ENXIO;
}

/// With the copies that rotating a log leaves: access.log.1, access.log-20270102.gz.
bool is_private(std::string_view path, std::string_view secret) noexcept {
  const std::string_view rest = path.substr(std::min(path.size(), secret.size()));
  const bool is_numbered = rest.size() > 1 && (rest[0] == '.' || rest[0] == '-') && rest[1] >= '0' && rest[1] <= '9';
  return is_numbered ? path.starts_with(secret) : http::is_within(path, secret);
}

/// Says once, for all workers, that a root has gone, and once that it is back. `error` is 0 if it is there.
void note_root(const std::string& path, int error) {
  static auto& mutex = *new std::mutex;
  static auto& gone = *new std::set<std::string>;
  const std::lock_guard lock{mutex};
  if (error == 0) {
    if (gone.erase(path) > 0) log::info("the folder {} is back", path);
  } else if (gone.insert(path).second) {
    log::warning("cannot open the folder {}: {}; its files are not found until it is back", path, std::strerror(error));
  }
}

void warn_of_blocked_openat2() noexcept {
  if (static std::atomic_flag has_warned; !has_warned.test_and_set()) {
    log::warning("a sandbox blocks openat2, so files cost five times the CPU; under systemd, unset RestrictSUIDSGID");
  }
  errno = ENOSYS;
}

class Lookup {
 public:
  Lookup(const Query& query, std::shared_ptr<const Root>& root, Watches* watches) noexcept
      : query_{query}, site_{*query.site}, root_{root}, watches_{watches}, is_watched_{watches != nullptr} {}

  Found run() {
    if (!root_) root_ = find_root();
    if (!root_) return {.status = error_ == 0 ? 404 : 0, .error = error_};
    Found found = find_requested();
    if (found.status == 404 && !site_.has_next) found = find_stand_in();
    if (error_ != 0) return {.status = 0, .error = error_};
    found.is_watched = is_watched_;
    return found;
  }

 private:
  struct Opened {
    enum class Kind : std::uint8_t { absent, forbidden, folder, file };
    Kind kind = Kind::absent;
    std::shared_ptr<const OpenFile> file;
  };

  [[nodiscard]] MayWait may_wait() const noexcept { return watches_ == nullptr ? MayWait::yes : MayWait::no; }

  std::shared_ptr<const Root> find_root() {
    const os::Descriptor folder = open(site_.files.root, O_PATH | O_DIRECTORY);
    const int error = folder ? 0 : errno;
    if (error_ == 0) note_root(site_.files.root, error);
    if (!folder) return nullptr;

    Root root{.path = real_path_of(folder)};
    struct statfs system {};
    root.is_in_memory = ::fstatfs(folder.get(), &system) == 0 && system.f_type == TMPFS_MAGIC;
    for (const std::string& path : site_.private_paths) {
      const os::Descriptor secret = open(path, O_PATH);
      root.private_paths.push_back(secret ? real_path_of(secret) : path);
    }
    // The root may be a symlink that each deployment replaces.
    if (watches_ != nullptr && root.path != site_.files.root) watches_->add(site_.files.root);
    if (root.path == "/") root.path.clear();
    return error_ == 0 ? std::make_shared<Root>(std::move(root)) : nullptr;
  }

  Found find_requested() {
    if (is_hidden(query_.path)) return {};
    std::string name{query_.path};
    if (name.ends_with('/')) {
      const Opened index = open_index(name);
      return choose_encoding(name, index);
    }
    const Opened opened = name.empty() ? Opened{Opened::Kind::folder} : open_below_root(name);
    if (opened.kind != Opened::Kind::folder) return choose_encoding(name, opened);
    // A folder of pictures must not take a path of the same name away from an app.
    const bool is_contested = site_.has_next || query_.may_fall_back;
    return {.status = is_contested && !open_index(name += '/').file ? 404 : 301};
  }

  Found find_stand_in() {
    const auto find = [this](const std::string& page) {
      if (page.empty()) return Found{};
      const std::string name = page.starts_with('/') ? page : '/' + page;
      Found found = choose_encoding(name, open_below_root(name));
      found.is_stand_in = true;
      return found;
    };
    if (query_.may_fall_back && !is_hidden(query_.path)) {
      if (Found entry = find(site_.files.fallback); entry.has_file()) return entry;
    }
    Found page = find(site_.files.not_found);
    page.status = 404;
    return page;
  }

  /// Appends the index file's name to the folder's.
  Opened open_index(std::string& name) {
    const std::size_t folder_size = name.size();
    for (const std::string& index : site_.files.index) {
      Opened opened = open_below_root(name.replace(folder_size, std::string::npos, index));
      if (opened.file || opened.kind == Opened::Kind::forbidden) return opened;
    }
    return {};
  }

  Found choose_encoding(const std::string& name, const Opened& source) {
    if (!source.file) return {.status = source.kind == Opened::Kind::forbidden ? 403 : 404};
    Found found{.status = 200, .file = source.file, .version = source.file->version(), .type = media_type_of(name)};
    const bool shrinks = is_compressible(found.type);
    found.may_vary = shrinks || found.type == unknown_type;
    if (found.may_vary) prefer_precompressed(name, found);

    const Store::Key key = std::hash<std::string>{}(name) ^ (std::hash<std::string>{}(site_.files.root) << 1U);
    if (shrinks && query_.may_compress && found.encoding == Encoding::identity &&
        found.version.bytes >= gzip_min_bytes && found.version.bytes <= gzip_source_max_bytes) {
      found.gzip_key = key + static_cast<Store::Key>(Encoding::gzip);
      found.needs_gzip = true;
      if (Content gzipped = store_.find(found.gzip_key, found.version)) found.adopt_gzip(std::move(gzipped), true);
    }
    if (found.file && !found.needs_gzip && found.version.bytes <= small_file_max_bytes) {
      load(key + static_cast<Store::Key>(found.encoding), found);
    }
    return found;
  }

  void prefer_precompressed(const std::string& name, Found& found) {
    for (const Encoding encoding : query_.encodings) {
      if (encoding == Encoding::identity) return;
      Opened beside = open_below_root(std::string{name}.append(suffix_of(encoding)));
      if (beside.file && beside.file->version().modified + precompressed_lead_max >= found.version.modified) {
        found.file = std::move(beside.file);
        found.version = found.file->version();
        found.encoding = encoding;
        return;
      }
    }
  }

  void load(Store::Key key, Found& found) {
    if (error_ != 0) return;
    found.content = store_.find(key, found.version);
    found.is_stored = found.content != nullptr;
    if (!found.content) {
      found.is_stored = found.version.is_settled() && store_.make_room(found.version.bytes);
      const alloc::AccountScope account{found.is_stored ? alloc::Account::file_cache : alloc::Account::connections};
      auto bytes = std::make_shared<std::string>(found.version.bytes, '\0');
      if (!found.file->read(*bytes, 0, may_wait()) || !found.file->is_intact()) {
        error_ = EAGAIN;
        return;
      }
      found.content = std::move(bytes);
      if (found.is_stored) store_.keep(key, found.version, found.content);
    }
    found.file.reset();
  }

  Opened open_below_root(std::string_view name) {
    std::string path = std::string{root_->path}.append(name);
    if (!watch_folders_above(path)) return {};
    os::Descriptor descriptor = open(path, for_reading, RESOLVE_NO_SYMLINKS);
    const bool meets_symlink = !descriptor && errno == ELOOP;
    if (meets_symlink) {
      is_watched_ = false;  // What it leads through may be anywhere.
      descriptor = open(path, for_reading);
    }
    const bool is_forbidden = !descriptor && (errno == EACCES || errno == EPERM);
    if (!descriptor && errno == ENOENT && may_wait() == MayWait::yes) learn_listing_above(path, root_->path);
    if (descriptor && (meets_symlink || may_wait() == MayWait::yes)) path = real_path_of(descriptor);
    if (std::ranges::any_of(root_->private_paths, [&](const auto& secret) { return is_private(path, secret); })) {
      return {};
    }
    struct stat status {};
    if (!descriptor || ::fstat(descriptor.get(), &status) != 0) {
      return {is_forbidden ? Opened::Kind::forbidden : Opened::Kind::absent};
    }
    if (!S_ISREG(status.st_mode)) return {S_ISDIR(status.st_mode) ? Opened::Kind::folder : Opened::Kind::absent};
    if (status.st_nlink > 1) is_watched_ = false;  // It can be written through a name in another folder.
    const bool is_in_memory = root_->is_in_memory && !meets_symlink;
    return {Opened::Kind::file, std::make_shared<OpenFile>(std::move(descriptor), Version::of(status), is_in_memory)};
  }

  /// From the root down, and before the file is opened, so that no change can fall between the two. Returns false if a
  /// folder's listing shows that there is nothing to open.
  bool watch_folders_above(std::string_view path) {
    for (std::size_t end = root_->path.size(); is_watched_ && end != std::string::npos; end = path.find('/', end + 1)) {
      if (const Content* const listing = watches_->find(path.substr(0, end))) {
        if (lacks(*listing, path.substr(end + 1, path.find('/', end + 1) - end - 1))) return false;
        continue;
      }
      const std::string folder{path.substr(0, end)};
      // Opening it first shows that watching it will not wait for the disk.
      if (open(folder, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS)) {
        is_watched_ = store_.has_room_for_record() && watches_->add(folder);
      } else {
        // The folder above will report this one's arrival.
        is_watched_ = (errno == ENOENT || errno == ENOTDIR) && end > root_->path.size();
        break;
      }
    }
    return true;
  }

  /// Leaves errno set if it fails. A failure that says nothing about the file spoils the whole lookup.
  os::Descriptor open(const std::string& path, int flags, std::uint64_t resolve = 0) {
    if (error_ != 0) {
      errno = error_;
      return {};
    }
    const bool is_patient = may_wait() == MayWait::yes;
    os::Descriptor opened =
        is_patient ? os::Descriptor{::open(path.c_str(), flags | O_CLOEXEC)} : open_at_once(path, flags, resolve);
    // EPERM is also how a container refuses a system call that it does not know.
    if (!opened && !means_absent(errno) && errno != EACCES && (errno != EPERM || !is_patient)) error_ = errno;
    return opened;
  }

  [[nodiscard]] os::Descriptor open_at_once(const std::string& path, int flags, std::uint64_t resolve) const {
    // tmpfs does not remember missing names, but neither does it wait.
    const bool is_below_root = resolve == RESOLVE_NO_SYMLINKS;
    os::Descriptor opened =
        open_resolving(path, flags, is_below_root && root_->is_in_memory ? resolve : resolve | RESOLVE_CACHED);
    if (!opened && errno == ENOSYS) warn_of_blocked_openat2();
    if (!opened && errno == EAGAIN && is_below_root)
      errno = is_known_absent(path, root_->path, *watches_) ? ENOENT : EAGAIN;
    return opened;
  }

  std::string real_path_of(const os::Descriptor& opened) {
    std::array<char, PATH_MAX> buffer;
    const std::string link = "/proc/self/fd/" + std::to_string(opened.get());
    const ssize_t size = ::readlink(link.c_str(), buffer.data(), buffer.size());
    if (size < 0) error_ = errno;
    std::string_view path{buffer.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
    if (constexpr std::string_view mark = " (deleted)"; path.ends_with(mark)) path.remove_suffix(mark.size());
    return std::string{path};
  }

  const Query& query_;
  const Site& site_;
  std::shared_ptr<const Root>& root_;
  Watches* const watches_;  ///< Null on the disk pool.
  Store& store_ = Store::instance();
  bool is_watched_;
  int error_ = 0;
};

}  // namespace

void Found::adopt_gzip(Content gzipped, bool stored) noexcept {
  needs_gzip = false;
  if (gzipped->empty()) return;
  content = std::move(gzipped);
  file.reset();
  encoding = Encoding::gzip;
  is_stored = stored;
}

Found look_up_at_once(const Query& query, std::shared_ptr<const Root>& root, Watches& watches) {
  return Lookup{query, root, &watches}.run();
}

Found look_up_patiently(const Query& query, std::shared_ptr<const Root> root) {
  // Here EAGAIN means that a file was written to while it was being read.
  constexpr int attempts_max = 4;
  for (int attempt = 1;; ++attempt) {
    Found found = Lookup{query, root, nullptr}.run();
    if (found.error != EAGAIN || attempt == attempts_max) return found;
  }
}

bool is_hidden(std::string_view path) noexcept {
  for (std::size_t dot = path.find("/."); dot != std::string_view::npos; dot = path.find("/.", dot + 1)) {
    if (!http::is_within(path.substr(dot), "/.well-known")) return true;
  }
  return false;
}

}  // namespace headroom::handlers::files
