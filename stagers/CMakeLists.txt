pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET fuse3>=3.14)
pkg_check_modules(libarchive REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(libzstd REQUIRED IMPORTED_TARGET libzstd>=1.4)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.hpp)
add_library(canny_stagers STATIC ${sources})
share_headers(canny_stagers)
target_compile_definitions(canny_stagers PRIVATE FUSE_USE_VERSION=314)
target_link_libraries(canny_stagers PUBLIC canny_txn
  PRIVATE PkgConfig::fuse3 PkgConfig::libarchive PkgConfig::zlib PkgConfig::libzstd)
set_target_properties(canny_stagers PROPERTIES LINKER_LANGUAGE CXX)
