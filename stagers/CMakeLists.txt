pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET fuse3>=3.3)
pkg_check_modules(libarchive REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(libzstd REQUIRED IMPORTED_TARGET libzstd>=1.4)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.hpp)
add_library(canny_stagers STATIC ${sources})
share_headers(canny_stagers)
target_compile_definitions(canny_stagers PRIVATE FUSE_USE_VERSION=31)
# Without this call, which came with libfuse 3.8, the kernel tells a job that its files have no holes.
include(CheckCXXSymbolExists)
set(CMAKE_REQUIRED_DEFINITIONS -DFUSE_USE_VERSION=31 -D_FILE_OFFSET_BITS=64)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::fuse3)
check_cxx_symbol_exists(fuse_reply_lseek fuse_lowlevel.h CANNY_FUSE_HAS_LSEEK)
target_compile_definitions(canny_stagers PRIVATE $<$<BOOL:${CANNY_FUSE_HAS_LSEEK}>:CANNY_FUSE_HAS_LSEEK>)
target_link_libraries(canny_stagers PUBLIC canny_txn
  PRIVATE PkgConfig::fuse3 PkgConfig::libarchive PkgConfig::zlib PkgConfig::libzstd PkgConfig::xxhash)
set_target_properties(canny_stagers PROPERTIES LINKER_LANGUAGE CXX)

# glibc contains iconv. But in a conda or Spack environment, the header of GNU libiconv hides glibc's.
find_library(ICONV_LIBRARY iconv)
if(ICONV_LIBRARY)
  target_link_libraries(canny_stagers PRIVATE ${ICONV_LIBRARY})
endif()
