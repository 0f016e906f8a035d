add_executable(bench-floor floor.cpp)
headroom_compile_options(bench-floor)
target_link_libraries(bench-floor PRIVATE headroom_os)
