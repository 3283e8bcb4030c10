pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(canny_txn STATIC ${sources})
share_headers(canny_txn)
target_link_libraries(canny_txn
  PUBLIC Boost::filesystem fmt::fmt Threads::Threads
  PRIVATE spdlog::spdlog PkgConfig::xxhash)
