pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(libcrypto REQUIRED IMPORTED_TARGET libcrypto>=1.1.1)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(canny_txn STATIC ${sources})
share_headers(canny_txn)
target_link_libraries(canny_txn
  PUBLIC Boost::filesystem fmt::fmt Threads::Threads
  PRIVATE PkgConfig::libcrypto PkgConfig::xxhash)

# Some builds of spdlog contain their own copy of fmt, which would clash with another release of fmt.
get_target_property(spdlog_definitions spdlog::spdlog INTERFACE_COMPILE_DEFINITIONS)
if("SPDLOG_FMT_EXTERNAL" IN_LIST spdlog_definitions)
  target_link_libraries(canny_txn PRIVATE spdlog::spdlog)
else()
  target_link_libraries(canny_txn PRIVATE spdlog::spdlog_header_only)
  target_compile_definitions(canny_txn PRIVATE SPDLOG_FMT_EXTERNAL)
endif()

# With fmt 8, it is an error to include <fmt/format.h> after a string has been formatted with only <fmt/core.h>.
if(fmt_VERSION VERSION_LESS 9)
  target_compile_options(canny_txn PUBLIC "SHELL:-include fmt/format.h")
endif()
