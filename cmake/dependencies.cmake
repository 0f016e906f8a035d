# Each third-party library, as a target named headroom_NAME. Resident code counts against the cap, so all but libc
# and OpenSSL, which need their security updates, are linked statically and trimmed by the linker.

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
endif()
