#include "watchdog/apps/process_tree.hpp"

#include <cstring>
#include <exception>
#include <filesystem>

#include <fmt/core.h>

#include "os/descriptor.hpp"
#include "os/file.hpp"
#include "os/process.hpp"
#include "os/socket_address.hpp"
#include "watchdog/apps/children.hpp"

namespace headroom::apps {
namespace {

/// PSS also changes when an unrelated process maps or drops the same library.
constexpr std::chrono::seconds figures_life{3};

std::string read_proc(pid_t process, std::string_view file) {
  return os::read_file(fmt::format("/proc/{}/{}", process, file)).value_or("");
}

std::string_view take_word(std::string_view& text, std::string_view separators = " ") noexcept {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(separators)));
  const std::string_view word = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(word.size());
  return word;
}

std::string_view word_at(std::string_view text, int index) noexcept {
  for (; index > 0; --index) take_word(text);
  return take_word(text);
}

std::uint64_t number_in(std::string_view text, int base = 10) noexcept {
  std::uint64_t number = 0;
  std::from_chars(text.begin(), text.end(), number, base);
  return number;
}

/// From a line such as "Pss:   349 kB".
std::uint64_t bytes_under(std::string_view text, std::string_view key) noexcept {
  const std::size_t start = text.find(key);
  return start == std::string_view::npos ? 0 : 1024 * number_in(word_at(text.substr(start + key.size()), 0));
}

std::vector<pid_t> list_tree(pid_t root) {
  std::vector<pid_t> tree;
  bool is_whole = true;
  auto add = [&](pid_t process) {
    try {
      tree.push_back(process);
    } catch (const std::bad_alloc&) {
      is_whole = false;
    }
  };
  for_each_descendant(root, add);
  add(root);
  if (!is_whole) throw std::bad_alloc{};
  return tree;
}

void weigh(report::Process& process) {
  const std::string rollup = read_proc(process.pid, "smaps_rollup");
  if (rollup.empty()) {
    // A process that has changed its user hides its PSS. Its private pages are the nearest that it shows.
    process.heap_bytes = os::anonymous_bytes_of(process.pid);
    return;
  }
  process.code_bytes = bytes_under(rollup, "\nPss_File:");
  process.heap_bytes = bytes_under(rollup, "\nPss:") - process.code_bytes;
  process.swap_bytes = bytes_under(rollup, "\nSwapPss:");
}

/// /proc/net/tcp prints an address as 32-bit words in the machine's byte order.
std::string address_from_hex(std::string_view hex) {
  const std::string_view words = take_word(hex, ":");
  os::IpAddress ip = *os::IpAddress::parse("0.0.0.0");
  const std::size_t count = std::min<std::size_t>(words.size() / 8, 4);
  for (std::size_t index = 0; index < count; ++index) {
    const auto word = static_cast<std::uint32_t>(number_in(words.substr(8 * index, 8), 16));
    std::memcpy(&ip.bytes.at(4 * (4 - count + index)), &word, sizeof word);
  }
  const std::uint64_t port = number_in(take_word(hex, ":"), 16);
  return ip.is_v4() ? fmt::format("{}:{}", ip.text(), port)
                    : fmt::format("[{}]:{}", ip.is_unix() ? "::" : ip.text(), port);
}

}  // namespace

const std::vector<report::Process>& TreeMeter::measure(pid_t root) {
  std::vector<report::Process> found;
  std::uint64_t signature = 0;
  for (const pid_t pid : list_tree(root)) {
    const std::string stat = read_proc(pid, "stat");
    const std::size_t name_start = stat.find('(') + 1;
    const std::size_t name_end = stat.rfind(')');
    if (name_end == std::string::npos) continue;
    const auto column = [&](int index) { return number_in(word_at(std::string_view{stat}.substr(name_end), index)); };
    found.push_back(
        {.pid = pid, .name = stat.substr(name_start, name_end - name_start), .parent = static_cast<int>(column(2))});
    // Minor faults, major faults and resident pages.
    for (const int index : {8, 10, 22}) signature = signature * 1'000'003 + column(index) + pid;
  }
  const auto now = std::chrono::steady_clock::now();
  if (signature == signature_ && now - measured_ < figures_life) return processes_;
  for (report::Process& process : found) weigh(process);
  signature_ = signature;
  measured_ = now;
  return processes_ = std::move(found);
}

std::uint64_t total_bytes(const std::vector<report::Process>& processes) noexcept {
  std::uint64_t bytes = 0;
  for (const report::Process& process : processes) bytes += process.bytes();
  return bytes;
}

std::set<std::string> listening_addresses(const std::vector<report::Process>& processes) {
  std::set<std::string> open_files;
  for (const report::Process& process : processes) {
    std::error_code gone;
    for (std::filesystem::directory_iterator entry{fmt::format("/proc/{}/fd", process.pid), gone}, end; entry != end;
         entry.increment(gone)) {
      open_files.insert(std::filesystem::read_symlink(*entry, gone));
    }
  }
  std::set<std::string> addresses;
  for (const char* const path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    // Listeners come first, and the rest of the table can be megabytes long.
    std::string table(32 * 1024, '\0');
    const os::Descriptor file{::open(path, O_RDONLY | O_CLOEXEC)};
    std::size_t size = 0;
    for (ssize_t count = 0; (count = ::read(file.get(), &table[size], table.size() - size)) > 0;) size += count;
    for (std::string_view rest{table.data(), size}; !rest.empty();) {
      const std::string_view line = take_word(rest, "\n");
      const bool is_listening = word_at(line, 3) == "0A";
      if (is_listening && open_files.contains(fmt::format("socket:[{}]", word_at(line, 9)))) {
        addresses.insert(address_from_hex(word_at(line, 1)));
      }
    }
  }
  return addresses;
}

}  // namespace headroom::apps
