#pragma once

namespace headroom::alloc {

/// Whether the RSS of this process and its forks means anything. A sanitizer's shadow memory would swamp it.
[[nodiscard]] bool explains_resident_memory() noexcept;

}  // namespace headroom::alloc
