// Alone in its file, so that only a program that can start the profile pays 128 KiB for jemalloc's tables for it.

#include "alloc/jemalloc_options.hpp"
#include "alloc/profile.hpp"

// Sanitizer builds have no jemalloc, and Debian's for arm64 has no profile.
#ifndef HEADROOM_JEMALLOC_PROFILES

void headroom::alloc::start_profile() noexcept {}

#else

#include <jemalloc/jemalloc.h>

const char* malloc_conf = HEADROOM_JEMALLOC_OPTIONS ",prof:true,prof_active:false";

void headroom::alloc::start_profile() noexcept {
  bool is_active = true;
  ::mallctl("prof.active", nullptr, nullptr, &is_active, sizeof is_active);
}

#endif
