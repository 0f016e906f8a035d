add_executable(bench-floor floor.cpp)
headroom_compile_options(bench-floor)
target_link_libraries(bench-floor PRIVATE headroom_os)

add_executable(bench-call-costs call_costs.cpp)
headroom_compile_options(bench-call-costs)
target_link_libraries(bench-call-costs PRIVATE headroom_server_app)

add_executable(bench-counters counters.cpp)
headroom_compile_options(bench-counters)
target_link_libraries(bench-counters PRIVATE headroom_watchdog_report Threads::Threads)
