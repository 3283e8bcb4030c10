# The plugin's own package, and its line for plugstack.conf.

# Slurm loads only plugins that were built for its release, so the package is named after that. It does not depend
# on Slurm's packages, since many sites build Slurm themselves.
file(GLOB slurm_headers ${SLURM_INCLUDE_DIR}/slurm/slurm*.h)
foreach(header IN LISTS slurm_headers)
  file(STRINGS ${header} definition REGEX "^#define SLURM_VERSION_NUMBER")
  if(definition MATCHES "0x(..)(..)")
    math(EXPR slurm_release "0x${CMAKE_MATCH_1} * 100 + 0x${CMAKE_MATCH_2}")
    string(REGEX REPLACE "(..)$" ".\\1" slurm_release ${slurm_release})
  endif()
endforeach()

# Written at install time, since `cmake --install --prefix` may choose another place.
install(CODE "
  get_filename_component(prefix \"\${CMAKE_INSTALL_PREFIX}\" ABSOLUTE)
  set(folder ${CMAKE_INSTALL_DOCDIR}-slurm)
  cmake_path(ABSOLUTE_PATH folder BASE_DIRECTORY \"\${prefix}\")
  configure_file(\"${CMAKE_CURRENT_SOURCE_DIR}/plugstack.conf.in\" \"\$ENV{DESTDIR}\${folder}/plugstack.conf\"
    @ONLY NO_SOURCE_PERMISSIONS)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${folder}/plugstack.conf\")" COMPONENT slurm)

list(APPEND CPACK_COMPONENTS_ALL slurm)
set(CPACK_COMPONENT_SLURM_DESCRIPTION "The plugin for Slurm ${slurm_release} that adds --canny-txn to sbatch and srun.
It does nothing until plugstack.conf names it.")

set(CPACK_DEBIAN_SLURM_PACKAGE_NAME canny-slurm${slurm_release})
set(CPACK_DEBIAN_SLURM_PACKAGE_DEPENDS "canny (= ${PROJECT_VERSION})")
foreach(relation PROVIDES CONFLICTS REPLACES)
  set(CPACK_DEBIAN_SLURM_PACKAGE_${relation} canny-slurm)
endforeach()

set(CPACK_RPM_SLURM_PACKAGE_NAME canny-slurm${slurm_release})
set(CPACK_RPM_SLURM_PACKAGE_REQUIRES "canny = ${PROJECT_VERSION}")
set(CPACK_RPM_SLURM_PACKAGE_PROVIDES canny-slurm)
