find_package(GTest REQUIRED)

# One test program for each folder of tests/unit, linked with the module of the same name.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*/*.cpp)
list(TRANSFORM sources REPLACE "/.*" "" OUTPUT_VARIABLE modules)
list(REMOVE_DUPLICATES modules)
foreach(module IN LISTS modules)
  file(GLOB module_sources unit/${module}/*.cpp)
  add_executable(test-${module} ${module_sources})
  headroom_compile_options(test-${module})
  # Optimising the tests themselves would double the build's time and check nothing more.
  target_compile_options(test-${module} PRIVATE -O0)
  target_link_libraries(test-${module} PRIVATE headroom_${module} headroom_api GTest::gtest_main)
  add_test(NAME ${module} COMMAND test-${module} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# Programs on the library that the end-to-end tests drive.
file(GLOB programs CONFIGURE_DEPENDS programs/*.cpp)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  headroom_program(test-app-${name} ${source})
endforeach()

target_link_libraries(test-app-faulty PRIVATE headroom_alloc)

add_library(shifted-clock MODULE shifted_clock.cpp)

add_subdirectory(bench)
