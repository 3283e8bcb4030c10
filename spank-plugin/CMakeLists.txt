find_path(SLURM_INCLUDE_DIR slurm/spank.h DOC "Where Slurm's headers are; without them the plugin is left out")
if(NOT SLURM_INCLUDE_DIR)
  message(STATUS "Slurm's headers were not found, so the plugin will not be built")
  return()
endif()

set(plugin_directory lib/slurm)
file(RELATIVE_PATH relative_bindir ${CMAKE_INSTALL_PREFIX}/${plugin_directory} ${CMAKE_INSTALL_FULL_BINDIR})

# The plugin is never sanitized, because the Slurm programs that load it do not have a sanitizer's runtime.
set_directory_properties(PROPERTIES LINK_OPTIONS "")
add_compile_options(-fno-sanitize=all)

# Slurm loads the plugin into processes that run as root. So the plugin links none of canny's libraries, and
# exports.map hides every symbol that SPANK does not need.
add_library(spank_canny MODULE
  client.cpp containers.cpp mount_checks.cpp mount_holder.cpp mount_ids.cpp mounter.cpp options.cpp own_step.cpp
  plugin.cpp script_step.cpp site_config.cpp submission_check.cpp subprocess.cpp supervisor_info.cpp task.cpp
  task_program.cpp working_directory.cpp)
target_include_directories(spank_canny SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_compile_definitions(spank_canny PRIVATE
  CANNY_RELATIVE_BINDIR="${relative_bindir}" CANNY_FULL_BINDIR="${CMAKE_INSTALL_FULL_BINDIR}")
target_link_libraries(spank_canny PRIVATE ${CMAKE_DL_LIBS})
target_link_options(spank_canny PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(spank_canny PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${plugin_directory})
install(TARGETS spank_canny LIBRARY DESTINATION ${plugin_directory} COMPONENT slurm)
