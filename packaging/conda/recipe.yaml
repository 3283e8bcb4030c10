# Builds this checkout: rattler-build build --recipe packaging/conda --channel conda-forge
package:
  name: canny
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script:
    # The plugin must be built for the site's own Slurm, so it is left out.
    - cmake -S . -B objects -G Ninja ${CMAKE_ARGS} -DBUILD_TESTING=OFF -DCANNY_S3=ON -DSLURM_INCLUDE_DIR=OFF
    - cmake --build objects --parallel "${CPU_COUNT}"
    - cmake --install objects --prefix "${PREFIX}" --component program

requirements:
  build:
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.20
    - ninja
    - pkg-config
  host:
    - cli11
    - fmt >=12
    - libarchive
    - libboost-devel
    - libcurl
    - libfuse3
    - nlohmann_json
    - openssl
    - pugixml
    - spdlog >=1.16
    - tomlplusplus
    - xxhash
    - zlib
    - zstd
  run:
    # canny loads it only when it is needed.
    - libcurl

tests:
  - script:
      - canny --version
      - mkdir in && echo data >in/file && canny cp in out && test -s out/file

about:
  summary: Makes a batch job a transaction
