pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(libcrypto REQUIRED IMPORTED_TARGET libcrypto>=1.1.1)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
if(with_s3)
  list(FILTER sources EXCLUDE REGEX "/txn/s3/without_s3\\.cpp$")
else()
  file(GLOB_RECURSE s3_sources s3/*.cpp)
  list(FILTER s3_sources EXCLUDE REGEX "/without_s3\\.cpp$")
  list(REMOVE_ITEM sources ${s3_sources})
endif()
add_library(canny_txn STATIC ${sources})
share_headers(canny_txn)
target_link_libraries(canny_txn
  PUBLIC Boost::filesystem fmt::fmt Threads::Threads
  PRIVATE PkgConfig::libcrypto PkgConfig::xxhash)

# libcurl is not linked. s3/client/curl_library.cpp loads it when it is needed.
if(with_s3)
  find_package(nlohmann_json REQUIRED)
  target_include_directories(canny_txn SYSTEM PRIVATE ${libcurl_INCLUDE_DIRS})
  target_link_libraries(canny_txn PRIVATE nlohmann_json::nlohmann_json pugixml::pugixml ${CMAKE_DL_LIBS})
endif()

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
