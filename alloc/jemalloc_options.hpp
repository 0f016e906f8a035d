#pragma once

// A slab is charged whole. With arm64's 64K pages, the usual ones of up to seven pages come to 18M at rest.
#ifdef HEADROOM_JEMALLOC_HAS_LARGE_PAGES
#define HEADROOM_JEMALLOC_SLABS "1-1048576:1"
#else
#define HEADROOM_JEMALLOC_SLABS "1-1024:1"
#endif

// retain: each refused commit would leak a mapping. oversize_threshold: the arena for huge blocks has no hooks.
// tcache: a thread whose first call comes at the cap would crash, and blocks would come from the wrong arena.
// lg_extent_max_active_fit: a large free extent would not be split, and new pages would be charged instead.
// slab_sizes: one live block would otherwise pin up to seven pages.
// A macro, because jemalloc reads the string before any code of ours has run.
#define HEADROOM_JEMALLOC_OPTIONS                                                                      \
  "narenas:1,retain:false,oversize_threshold:0,tcache:false,background_thread:false,muzzy_decay_ms:0," \
  "thp:never,metadata_thp:disabled,lg_extent_max_active_fit:32,slab_sizes:" HEADROOM_JEMALLOC_SLABS
