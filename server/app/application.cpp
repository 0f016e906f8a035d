// The app's hooks, and the state that it carries across a restart.

#include "server/app/application.hpp"

#include <array>

#include <fmt/core.h>

#include "log/log.hpp"
#include "server/app/scopes.hpp"
#include "server/app/turn.hpp"
#include "server/http/fields.hpp"

namespace headroom::detail {
namespace {

using namespace std::chrono_literals;

/// A restart happens at the cap and keeps requests waiting, so what it copies must be small.
constexpr std::size_t carried_max_bytes = config::mebibyte;
/// New requests wait meanwhile, so the turn comes as soon as the running handler returns.
constexpr auto hook_patience = 1s;

template <class Hook>
void attempt(std::string_view culprit, const Hook& hook) noexcept {
  try {
    hook();
  } catch (...) {
    log_exception(culprit);
  }
}

/// jemalloc takes a slab apart when its last block is freed, so a handler that keeps nothing would build and break one
/// for each size that it uses. A block left in each of the commonest sizes prevents that, for about 90 KiB.
void hold_small_slabs() noexcept {
  constexpr std::size_t size_step_bytes = 16;
  static std::array<void*, 8> blocks{};
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    if (blocks[index] == nullptr) blocks[index] = alloc::allocate(alloc::Account::app, (index + 1) * size_step_bytes);
  }
}

/// The state is a line "NAME SIZE" and then that many bytes, for each entry. Later releases must read this.
std::optional<std::string_view> find_carried(std::string_view state, std::string_view name) noexcept {
  while (!state.empty()) {
    std::string_view line = http::take_item(state, '\n');
    const bool matches = http::take_item(line, ' ') == name;
    const std::string_view bytes = state.substr(0, http::parse_decimal(line).value_or(state.size()));
    if (matches) return bytes;
    state.remove_prefix(bytes.size());
  }
  return std::nullopt;
}

}  // namespace

void Application::start(const std::optional<std::string>& state) const {
  hold_small_slabs();
  const Endpoint hooks{.name = "the start hook"};
  const AppScope scope{hooks};
  for (const auto& hook : start_hooks) hook();
  if (!state) return;
  for (const Carried& entry : carried) {
    if (const auto bytes = find_carried(*state, entry.name)) {
      attempt(fmt::format("restoring \"{}\"", entry.name), [&] { entry.restore(*bytes); });
    }
  }
}

void Application::relieve() const noexcept {
  if (pressure_hooks.empty()) return;
  const Turn turn = Turn::within(hook_patience);
  if (!turn) return log::warning("the pressure hook was skipped, because a handler is still running");
  attempt("the pressure hook", [&] {
    const alloc::ReserveScope reserve;
    const Endpoint hooks{.name = "pressure hook"};
    const AppScope scope{hooks};
    for (const auto& hook : pressure_hooks) attempt("the pressure hook", hook);
  });
}

std::string Application::save_state() const {
  std::string state;
  if (flush_hooks.empty() && carried.empty()) return state;
  const Turn turn = Turn::within(hook_patience);
  if (!turn) {
    log::error("the app's state was neither flushed nor carried, because a handler is still running");
    return state;
  }
  const alloc::ReserveScope reserve;
  const Endpoint hooks{.name = "flush hook"};
  const AppScope scope{hooks};
  for (const auto& hook : flush_hooks) attempt("the flush hook", hook);
  for (const Carried& entry : carried) {
    attempt(fmt::format("carrying \"{}\"", entry.name), [&] {
      const std::string bytes = entry.save();
      if (state.size() + bytes.size() > carried_max_bytes) throw std::length_error{"an app carries at most 1 MiB"};
      const OwnScope own;
      const std::string line = fmt::format("{} {}\n", entry.name, bytes.size());
      state.reserve(state.size() + line.size() + bytes.size());
      state.append(line).append(bytes);
    });
  }
  return state;
}

}  // namespace headroom::detail
