# Each third-party library, as a target named headroom_NAME. Resident code counts against the cap, so all but libc
# and OpenSSL, which need their security updates, are linked statically and trimmed by the linker.

include(CheckCXXSourceRuns)

find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(CLI11 2.1 REQUIRED)

function(headroom_dependency name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;COMPILE" "ARCHIVES;DEFINES;LINKS")
  add_library(headroom_${name} INTERFACE)
  if(arg_HEADER)
    find_path(HEADROOM_${name}_INCLUDE_DIR ${arg_HEADER} REQUIRED)
    target_include_directories(headroom_${name} SYSTEM INTERFACE $<BUILD_INTERFACE:${HEADROOM_${name}_INCLUDE_DIR}>)
  endif()
  if(arg_ARCHIVES)
    find_library(HEADROOM_${name}_LIBRARY NAMES ${arg_ARCHIVES} REQUIRED)
    target_link_libraries(headroom_${name} INTERFACE ${HEADROOM_${name}_LIBRARY})
  endif()
  target_compile_definitions(headroom_${name} INTERFACE ${arg_DEFINES})
  target_link_libraries(headroom_${name} INTERFACE ${arg_LINKS})
  if(arg_COMPILE)
    add_library(headroom_${name}_compiled STATIC ${PROJECT_SOURCE_DIR}/cmake/compiled/${arg_COMPILE})
    headroom_compile_options(headroom_${name}_compiled)
    target_link_libraries(headroom_${name}_compiled PRIVATE headroom_${name})
    target_link_libraries(headroom_${name} INTERFACE headroom_${name}_compiled)
  endif()
endfunction()

# Defines the macro `name` if `condition` holds for the value of a jemalloc control. Its header does not say how it was
# built, and its options must be chosen before it starts.
function(headroom_ask_jemalloc name type control condition)
  if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR AND NOT DEFINED ${name})
    message(FATAL_ERROR "Set CMAKE_CROSSCOMPILING_EMULATOR, or ${name} to whether \"${condition}\" holds for ${control}")
  endif()
  set(CMAKE_REQUIRED_INCLUDES ${HEADROOM_allocator_INCLUDE_DIR})
  set(CMAKE_REQUIRED_LIBRARIES ${HEADROOM_allocator_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS})
  check_cxx_source_runs("
    #include <jemalloc/jemalloc.h>
    int main() {
      ${type} value{};
      size_t size = sizeof value;
      return mallctl(\"${control}\", &value, &size, nullptr, 0) == 0 && ${condition} ? 0 : 1;
    }" ${name})
  if(${name})
    target_compile_definitions(headroom_allocator INTERFACE ${name})
  endif()
endfunction()

# Without aligned_alloc, Asio's memory goes through operator new and lands in the right account.
headroom_dependency(boost COMPILE asio.cpp LINKS Boost::headers
  DEFINES BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_DEPRECATED
    BOOST_ASIO_DISABLE_STD_ALIGNED_ALLOC BOOST_ASIO_DISABLE_BOOST_ALIGN)
headroom_dependency(fmt HEADER fmt/core.h COMPILE fmt.cpp)
headroom_dependency(spdlog HEADER spdlog/logger.h DEFINES SPDLOG_NO_THREAD_ID SPDLOG_NO_TLS)
headroom_dependency(toml HEADER toml++/toml.h)
headroom_dependency(nghttp2 HEADER nghttp2/nghttp2.h ARCHIVES libnghttp2.a nghttp2)
headroom_dependency(zlib HEADER zlib.h ARCHIVES libz.a z)

if(HEADROOM_SANITIZE)
  headroom_dependency(allocator DEFINES HEADROOM_COUNTING_HEAP)
else()
  headroom_dependency(allocator HEADER jemalloc/jemalloc.h ARCHIVES libjemalloc_pic.a jemalloc LINKS ${CMAKE_DL_LIBS})
  headroom_ask_jemalloc(HEADROOM_JEMALLOC_PROFILES bool config.prof value)
  headroom_ask_jemalloc(HEADROOM_JEMALLOC_HAS_LARGE_PAGES size_t arenas.page "value > 4096")
endif()
