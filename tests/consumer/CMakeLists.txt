# A project outside the checkout. It takes Headroom from -DHEADROOM_GIT=URL if that is given, else from an installation.
cmake_minimum_required(VERSION 3.22)
project(hello LANGUAGES CXX)

if(HEADROOM_GIT)
  include(FetchContent)
  FetchContent_Declare(headroom GIT_REPOSITORY ${HEADROOM_GIT} GIT_TAG main)
  FetchContent_MakeAvailable(headroom)
else()
  find_package(headroom 0.1 REQUIRED)
endif()

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE headroom::headroom)
