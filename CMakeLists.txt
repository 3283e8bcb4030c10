cmake_minimum_required(VERSION 3.20)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Flags of a release build")
project(canny VERSION 0.1.0 DESCRIPTION "Makes a batch job a transaction" LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

option(BUILD_TESTING "Build the tests and benchmarks" ON)
option(CMAKE_UNITY_BUILD "Compile each folder as one unit, which is quicker from scratch" ON)
option(CANNY_WERROR "Treat compiler warnings as errors" OFF)
set(CANNY_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")
set(CANNY_SITE_FILE /etc/canny/canny.toml CACHE FILEPATH "The site's settings and limits")

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
if(POLICY CMP0167)
  cmake_policy(SET CMP0167 NEW)
endif()
find_package(Boost REQUIRED COMPONENTS filesystem)
find_package(fmt 8 REQUIRED)
find_package(spdlog REQUIRED)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers $<$<BOOL:${CANNY_WERROR}>:-Werror>)
# When they optimise, g++ 12 to 14 raise these warnings falsely inside std::optional and std::string.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 15)
  add_compile_options($<$<NOT:$<CONFIG:Debug>>:-Wno-maybe-uninitialized>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options($<$<NOT:$<CONFIG:Debug>>:-Wno-restrict>)
endif()
add_compile_definitions(_FILE_OFFSET_BITS=64 CANNY_VERSION="${PROJECT_VERSION}")
# Since fmt 12.2, <fmt/core.h> declares fmt::format only with this definition.
add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)
if(CANNY_SANITIZE)
  add_compile_options(-fsanitize=${CANNY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${CANNY_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})

# Most of the time that it takes to compile a file goes to the headers and templates that nearly all files use.
function(share_headers target)
  get_target_property(sources ${target} SOURCES)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP "${folder}")
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  if(NOT CMAKE_UNITY_BUILD AND target MATCHES ^canny_)
    target_precompile_headers(${target} PRIVATE
      <algorithm> <atomic> <boost/filesystem/path.hpp> <chrono> <condition_variable> <deque> <fmt/core.h> <functional>
      <map> <memory> <mutex> <optional> <set> <span> <string> <thread> <unordered_map> <vector>)
  endif()
endfunction()

add_subdirectory(txn)
add_subdirectory(stagers)
add_subdirectory(job)
add_subdirectory(cli)
add_subdirectory(spank-plugin)

# Last, since it packs what the others install.
add_subdirectory(packaging)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
