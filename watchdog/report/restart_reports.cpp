#include "watchdog/report/restart_reports.hpp"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <memory>

#include <fmt/core.h>

#include "os/file.hpp"

namespace headroom::report {
namespace {

std::string folder_in(const std::string& state_dir) {
  return state_dir + "/restarts";
}

std::string path_of(const std::string& state_dir, std::uint64_t number) {
  return fmt::format("{}/{:08}.json", folder_in(state_dir), number);
}

/// Highest first. Reports are numbered because the clock can jump.
std::vector<std::uint64_t> numbers_in(const std::string& state_dir) {
  const auto close = [](DIR* open) { ::closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> folder{::opendir(folder_in(state_dir).c_str())};
  std::vector<std::uint64_t> numbers;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this thread's own.
  while (const dirent* entry = folder ? ::readdir(folder.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    std::uint64_t number = 0;
    const auto [rest, error] = std::from_chars(name.data(), name.data() + name.size(), number);
    if (error == std::errc{} && std::string_view{rest} == ".json") numbers.push_back(number);
  }
  std::ranges::sort(numbers, std::greater{});
  return numbers;
}

}  // namespace

void save_restart_report(const std::string& state_dir, std::string_view text) {
  ::mkdir(folder_in(state_dir).c_str(), S_IRWXU);
  const auto numbers = numbers_in(state_dir);
  // Waiting for the disk would hold the watchdog up. Readers pass over a report that a power cut has left empty.
  os::replace_file(path_of(state_dir, numbers.empty() ? 1 : numbers.front() + 1), text, S_IRUSR | S_IWUSR,
                   os::Sync::no);
  for (std::size_t index = restart_reports_max - 1; index < numbers.size(); ++index) {
    ::unlink(path_of(state_dir, numbers[index]).c_str());
  }
}

std::vector<std::string> list_restart_reports(const std::string& state_dir) {
  std::vector<std::string> paths;
  for (const std::uint64_t number : numbers_in(state_dir)) paths.push_back(path_of(state_dir, number));
  return paths;
}

}  // namespace headroom::report
