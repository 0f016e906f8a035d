#include "server/daemon/user.hpp"

#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include <fmt/core.h>

#include "config/units.hpp"
#include "config/value.hpp"
#include "server/http/fields.hpp"

namespace headroom::daemon {
namespace {

const passwd& find_user(const std::string& name) {
  const passwd* user = ::getpwnam(name.c_str());
  if (const auto number = http::parse_decimal(name); user == nullptr && number && *number == uid_t(*number)) {
    user = ::getpwuid(static_cast<uid_t>(*number));
  }
  if (user == nullptr) throw config::Error{fmt::format("--user: there is no user \"{}\"", name)};
  return *user;
}

void require(long result, std::string_view doing) {
  if (result != 0) throw config::Error{fmt::format("--user: cannot {}: {}", doing, std::strerror(errno))};
}

/// Only root can make a folder in /var/lib. One that exists already is left as its owner set it up.
void make_state_folder(const std::string& path, const passwd& user) {
  const mode_t mask = ::umask(022);
  std::error_code reported_when_opened;
  std::filesystem::create_directories(std::filesystem::path{path}.parent_path(), reported_when_opened);
  ::umask(mask);
  if (::mkdir(path.c_str(), 0700) == 0) require(::lchown(path.c_str(), user.pw_uid, user.pw_gid), "hand over " + path);
}

/// An ambient capability is the only kind that survives the exec of an ordinary file.
void keep_only_right_to_bind() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  require(::syscall(SYS_capget, &header, sets.data()), "read the capabilities");
  // Root in a container may never have had it.
  const std::uint32_t kept = sets[0].permitted & CAP_TO_MASK(CAP_NET_BIND_SERVICE);
  sets = {{{.effective = kept, .permitted = kept, .inheritable = kept}}};
  require(::syscall(SYS_capset, &header, sets.data()), "drop the capabilities");
  if (kept == 0) return;
  require(::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_BIND_SERVICE, 0, 0),
          "keep the right to bind low ports");
}

}  // namespace

void check_user(const config::Settings& settings) {
  if (!settings.user.empty()) find_user(settings.user);
}

void become_user(const config::Settings& settings) {
  if (settings.user.empty()) return;
  const passwd& user = find_user(settings.user);
  if (::geteuid() == user.pw_uid) return;
  if (::geteuid() != 0) {
    throw config::Error{fmt::format("--user: only root can become \"{}\"; start Headroom as root", settings.user)};
  }

  make_state_folder(settings.state_dir, user);
  if (const char* const home = std::getenv("HOME")) ::setenv(config::first_home_variable, home, 0);
  ::setenv("HOME", user.pw_dir, 1);
  ::setenv("USER", user.pw_name, 1);
  ::setenv("LOGNAME", user.pw_name, 1);

  require(::initgroups(user.pw_name, user.pw_gid), "set the groups");
  require(::setresgid(user.pw_gid, user.pw_gid, user.pw_gid), "set the group");
  require(::prctl(PR_SET_KEEPCAPS, 1), "keep the right to bind low ports");
  require(::setresuid(user.pw_uid, user.pw_uid, user.pw_uid), "change user");
  keep_only_right_to_bind();
  // The change of user has given /proc/self to root, and the budget is measured there.
  require(::prctl(PR_SET_DUMPABLE, 1), "regain /proc/self");
}

}  // namespace headroom::daemon
