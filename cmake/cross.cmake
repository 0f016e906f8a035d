# The toolchain of `./dev cross`: Debian's cross compiler for HEADROOM_CPU, and the libraries that the script unpacks
# into CMAKE_SYSROOT.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HEADROOM_CPU)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR ${HEADROOM_CPU})
set(CMAKE_CXX_COMPILER ${HEADROOM_CPU}-linux-gnu-g++)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(ENV{PKG_CONFIG_LIBDIR} ${CMAKE_SYSROOT}/usr/share/pkgconfig)

if(HEADROOM_CPU STREQUAL i686)
  # An x86-64 kernel runs these programs itself, once they say where their loader and libraries are.
  set(CMAKE_CROSSCOMPILING_EMULATOR env)
  set(folders ${CMAKE_SYSROOT}/lib/i386-linux-gnu:${CMAKE_SYSROOT}/usr/lib/i386-linux-gnu)
  set(CMAKE_EXE_LINKER_FLAGS_INIT
    "-Wl,--dynamic-linker=${CMAKE_SYSROOT}/lib/ld-linux.so.2,--disable-new-dtags,-rpath=${folders}")
else()
  set(CMAKE_CROSSCOMPILING_EMULATOR ${CMAKE_SYSROOT}/../qemu/usr/bin/qemu-${HEADROOM_CPU} -L ${CMAKE_SYSROOT})
endif()
