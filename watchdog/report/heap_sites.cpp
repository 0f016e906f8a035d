#include "watchdog/report/heap_sites.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <span>

#include "alloc/profile.hpp"
#include "watchdog/report/function_name.hpp"

namespace headroom::report {
namespace {

/// These keep the work within the reserve. A leak that matters is among the largest stacks.
constexpr std::size_t stacks_max = 48;
constexpr std::size_t frames_max = 40;

struct Frame {
  std::string_view library;  ///< Empty for the program itself.
  FunctionName name;
};

std::string_view library_of(const Module& module) {
  if (module.path == Module::program_path) return {};
  return std::string_view{module.path}.substr(module.path.rfind('/') + 1);
}

/// What strdup() or a std::string allocates is its caller's.
bool is_language_runtime(std::string_view library) {
  return std::ranges::any_of(std::array{"libc.so", "libstdc++.so", "libgcc_s.so", "libjemalloc.so", "ld-linux"},
                             [library](const char* name) { return library.starts_with(name); });
}

/// The innermost library or function of the app is answerable. Headroom is so only if neither asked for the memory.
HeapSite blame(std::span<const Frame* const> frames) {
  HeapSite site;
  std::string headroom_function;
  for (const Frame* frame : frames) {
    const auto& [author, function] = frame->name;
    if (is_language_runtime(frame->library)) continue;
    if (author == Author::allocator && frame->library.empty()) {
      site = {};
    } else if (!frame->library.empty()) {
      if (site.owner.empty()) site.owner = frame->library;
      if (site.owner == frame->library && site.function.empty() && author == Author::app) site.function = function;
    } else if (author == Author::app) {
      if (site.owner.empty()) return {function, std::string{HeapSite::app}};
      site.caller = function;
      break;
    } else if (author == Author::headroom || author == Author::daemon) {
      if (headroom_function.empty()) headroom_function = function;
      if (author == Author::daemon) break;
    }
  }
  if (site.owner.empty()) {
    site = {headroom_function, std::string{headroom_function.empty() ? HeapSite::unknown : HeapSite::headroom}};
  }
  if (site.function.empty()) site.function = "a function whose name was stripped";
  return site;
}

}  // namespace

HeapSample sample_heap() {
  auto stacks = alloc::parse_profile(alloc::dump_profile());
  if (stacks.empty()) return {};
  stacks.resize(std::min(stacks.size(), stacks_max));

  HeapSample sample;
  const auto modules = loaded_modules();
  for (const LoadedModule& loaded : modules) sample.modules.push_back(loaded.module);
  for (const auto& [live_bytes, addresses] : stacks) {
    auto& frames = sample.stacks.emplace_back(HeapSample::Stack{live_bytes}).frames;
    for (const std::uintptr_t address : std::span{addresses}.first(std::min(addresses.size(), frames_max))) {
      const auto home = std::ranges::find_if(
          modules, [address](const LoadedModule& loaded) { return address >= loaded.start && address < loaded.end; });
      // A return address may lie just past the function that made the call.
      if (home != modules.end()) frames.emplace_back(home - modules.begin(), address - home->base - 1);
    }
  }
  return sample;
}

std::vector<HeapSite> find_sites(const HeapSample& sample) {
  std::map<std::size_t, std::map<std::uintptr_t, Frame>> frames_by_module;
  for (const auto& stack : sample.stacks) {
    for (const auto& [module, address] : stack.frames) {
      frames_by_module[module][address].library = library_of(sample.modules.at(module));
    }
  }
  for (auto& [module, frames] : frames_by_module) {
    if (is_language_runtime(library_of(sample.modules[module]))) continue;
    std::vector<std::uintptr_t> addresses;
    for (const auto& [address, frame] : frames) addresses.push_back(address);
    find_functions(sample.modules[module], addresses, [&named = frames](std::uintptr_t address, const char* name) {
      named[address].name = read_function_name(name);
    });
  }

  std::vector<HeapSite> sites;
  for (const auto& stack : sample.stacks) {
    std::vector<const Frame*> frames;
    for (const auto& [module, address] : stack.frames) frames.push_back(&frames_by_module[module][address]);
    HeapSite site = blame(frames);
    auto same = std::ranges::find_if(
        sites, [&site](const HeapSite& other) { return other.function == site.function && other.owner == site.owner; });
    if (same == sites.end()) same = sites.insert(same, std::move(site));
    same->live_bytes += stack.live_bytes;
  }
  std::ranges::sort(sites, std::greater{}, &HeapSite::live_bytes);
  return sites;
}

}  // namespace headroom::report
