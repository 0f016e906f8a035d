# What `cmake --install` puts in place: the command, and the library for find_package(headroom).

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Each comes before those that it uses, which is the order that the linker needs.
get_property(libraries DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM libraries headroom_command)
list(REVERSE libraries)

# The tarball's binary. OpenSSL's archives come after every module, so the shared libraries are left unneeded.
find_library(HEADROOM_ssl_ARCHIVE libssl.a)
find_library(HEADROOM_crypto_ARCHIVE libcrypto.a)
if(HEADROOM_ssl_ARCHIVE AND HEADROOM_crypto_ARCHIVE)
  headroom_program(headroom-standalone server/main.cpp)
  set_target_properties(headroom-standalone PROPERTIES EXCLUDE_FROM_ALL ON HEADROOM_WHOLE_PROGRAM ON)
  target_link_libraries(headroom-standalone PRIVATE ${libraries} ${HEADROOM_ssl_ARCHIVE} ${HEADROOM_crypto_ARCHIVE})
endif()

# Programs on the installed library need neither of these, which are only headers.
foreach(library IN LISTS libraries)
  get_property(links TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM links REPLACE "^.*(Boost::headers|CLI11::CLI11).*$" "$<BUILD_INTERFACE:\\0>")
  set_property(TARGET ${library} PROPERTY INTERFACE_LINK_LIBRARIES ${links})
endforeach()

# Left to itself, the linker would optimise the whole library again for each program, which takes a minute.
if(HEADROOM_LTO)
  target_link_options(headroom_api INTERFACE $<INSTALL_INTERFACE:-fno-lto>)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/headroom)
target_include_directories(headroom_api INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
write_basic_package_version_file(headroom-config-version.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS headroom_command)
install(TARGETS ${libraries} EXPORT headroom-targets ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/headroom)
install(DIRECTORY server/api/headroom TYPE INCLUDE)
install(EXPORT headroom-targets NAMESPACE headroom:: DESTINATION ${package_folder})
install(FILES cmake/headroom-config.cmake ${PROJECT_BINARY_DIR}/headroom-config-version.cmake
  DESTINATION ${package_folder})
