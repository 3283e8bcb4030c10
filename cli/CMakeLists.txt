find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(ZLIB REQUIRED)

# All code except main() is in a library, so that the unit tests can link it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
add_library(canny_cli STATIC ${sources})
share_headers(canny_cli)
target_compile_definitions(canny_cli PRIVATE CANNY_SITE_FILE="${CANNY_SITE_FILE}")
target_link_libraries(canny_cli
  PUBLIC canny_job nlohmann_json::nlohmann_json
  PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus ZLIB::ZLIB)

add_executable(canny main.cpp)
target_link_libraries(canny PRIVATE canny_cli)
set_target_properties(canny PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
install(TARGETS canny COMPONENT program)

# The program itself generates the man pages, the completions and the sample canny.toml, from the same
# declarations that its parser uses.
add_custom_command(TARGET canny POST_BUILD COMMAND canny write-manuals ${PROJECT_BINARY_DIR}/manuals VERBATIM)
