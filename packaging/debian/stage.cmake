# Runs on the staged files, before CPack packs them.
if(CPACK_GENERATOR STREQUAL "DEB")
  set(share ${CPACK_TEMPORARY_DIRECTORY}/program/usr/share)
  # Debian's zsh looks in a folder of its own.
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
  file(COPY ${CMAKE_CURRENT_LIST_DIR}/apparmor-profile DESTINATION ${share}/canny)
endif()
