# What scripts/build-archive builds with. The sysroot decides the oldest glibc on which the archive runs.
channels:
  - conda-forge
dependencies:
  - gxx=14
  - sysroot_linux-64=2.28
  - binutils
  - cmake
  - ninja
  - patchelf
  - pkg-config
  - python
  - cli11
  - fmt>=12
  # The other build of libarchive links LZO, which is under the GPL.
  - libarchive=*=lgpl*
  - libboost-devel
  - libcurl
  - libfuse3
  - nlohmann_json
  - openssl
  - pugixml
  - spdlog>=1.16
  - tomlplusplus
  - xxhash
  - zlib
  - zstd
