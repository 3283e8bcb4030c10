# Catch2 3 does not answer a request for version 2.13 or later.
find_package(Catch2 REQUIRED)
if(Catch2_VERSION VERSION_LESS 2.13)
  message(FATAL_ERROR "The tests need Catch2 2.13 or later. -DBUILD_TESTING=OFF leaves them out.")
endif()
pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET fuse3>=3.3)

# Optimised and never sanitized, since it shares the processors with what is being measured.
file(GLOB slowfs_sources CONFIGURE_DEPENDS rig/slowfs/*.cpp)
add_executable(slowfs ${slowfs_sources})
target_compile_definitions(slowfs PRIVATE FUSE_USE_VERSION=31)
target_compile_options(slowfs PRIVATE -O2 -fno-sanitize=all)
target_link_options(slowfs PRIVATE -fno-sanitize=all)
target_link_libraries(slowfs PRIVATE PkgConfig::fuse3 Threads::Threads)

add_executable(slowlink rig/slowlink/main.cpp)
target_compile_options(slowlink PRIVATE -O2 -fno-sanitize=all)
target_link_options(slowlink PRIVATE -fno-sanitize=all)
target_link_libraries(slowlink PRIVATE Threads::Threads)

add_library(request_times MODULE bench/request_times.cpp)
target_compile_options(request_times PRIVATE -O2 -fno-sanitize=all)
target_link_options(request_times PRIVATE -fno-sanitize=all)
target_link_libraries(request_times PRIVATE ${CMAKE_DL_LIBS})

add_executable(crowd rig/crowd/main.cpp)
target_link_libraries(crowd PRIVATE canny_txn)

# Catch2's macros are slow to optimise and gain nothing by it.
if(Catch2_VERSION VERSION_LESS 3)
  add_library(catch_main OBJECT catch_main.cpp)
  target_compile_options(catch_main PUBLIC -O0)
  target_link_libraries(catch_main PUBLIC Catch2::Catch2)
else()
  add_library(catch_main INTERFACE)
  target_compile_options(catch_main INTERFACE -O0)
  target_link_libraries(catch_main INTERFACE Catch2::Catch2WithMain)
endif()
target_compile_definitions(catch_main INTERFACE CANNY_CATCH2_VERSION=${Catch2_VERSION_MAJOR})

file(GLOB_RECURSE unit_sources CONFIGURE_DEPENDS unit/*.cpp)
if(NOT with_s3)
  list(FILTER unit_sources EXCLUDE REGEX "/tests/unit/s3/")
endif()
add_executable(unit_tests ${unit_sources})
share_headers(unit_tests)
target_link_libraries(unit_tests PRIVATE
  catch_main canny_txn $<TARGET_NAME_IF_EXISTS:canny_stagers> $<TARGET_NAME_IF_EXISTS:canny_cli>)
add_test(NAME unit COMMAND unit_tests)
