# Installs the manuals beside the program and the plugin, and builds the packages. See doc/administration.md.
install(DIRECTORY ${PROJECT_BINARY_DIR}/manuals/man/ DESTINATION ${CMAKE_INSTALL_MANDIR} COMPONENT program)
install(FILES ${PROJECT_BINARY_DIR}/manuals/bash/canny
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT program)
install(FILES ${PROJECT_BINARY_DIR}/manuals/zsh/_canny
  DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions COMPONENT program)
install(FILES ${PROJECT_BINARY_DIR}/manuals/canny.toml DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT program)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/doc/ DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT program)
install(FILES modulefile DESTINATION share/modulefiles/canny RENAME ${PROJECT_VERSION} COMPONENT module)

set(CPACK_GENERATOR DEB RPM)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_VENDOR "The canny project")
set(CPACK_PACKAGE_CONTACT "The canny project" CACHE STRING "The maintainer that the packages name")
set(CPACK_STRIP_FILES ON)
set(CPACK_COMPONENTS_ALL program)
# So that the install rules see the final prefix, and not CPack's staging directory.
set(CPACK_SET_DESTDIR ON)
set(CPACK_PACKAGE_RELOCATABLE OFF)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_SOURCE_DIR}/debian/stage.cmake)

set(CPACK_COMPONENT_PROGRAM_DESCRIPTION "The job writes at the speed of a local disk. Its output travels to shared
storage in the background, hidden, and appears only if the job succeeds.")

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_NAME canny)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS fuse3)
set(CPACK_DEBIAN_PROGRAM_PACKAGE_CONTROL_EXTRA postinst prerm triggers)
list(TRANSFORM CPACK_DEBIAN_PROGRAM_PACKAGE_CONTROL_EXTRA PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/debian/)

set(CPACK_RPM_COMPONENT_INSTALL ON)
set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
set(CPACK_RPM_PROGRAM_PACKAGE_NAME canny)
set(CPACK_RPM_PROGRAM_PACKAGE_REQUIRES "fuse3, diffutils")
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION
  /usr/lib/slurm /usr/share/man /usr/share/man/man1 /usr/share/man/man5 /usr/share/zsh /usr/share/zsh/site-functions
  /usr/share/bash-completion /usr/share/bash-completion/completions)

# The program loads libcurl at run time, so the packaging tools cannot see that it needs it.
if(with_s3)
  string(APPEND CPACK_DEBIAN_PROGRAM_PACKAGE_DEPENDS ", libcurl4 (>= 7.66) | libcurl4t64")
  set(CPACK_DEBIAN_PROGRAM_PACKAGE_RECOMMENDS ca-certificates)
  string(APPEND CPACK_RPM_PROGRAM_PACKAGE_REQUIRES ", libcurl >= 7.66")
endif()

if(TARGET spank_canny)
  include(plugin.cmake)
endif()
include(CPack)
