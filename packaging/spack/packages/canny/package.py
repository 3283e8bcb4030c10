# Spack defines its names through the star import, so the linters cannot check this file.
# flake8: noqa
# mypy: ignore-errors
from pathlib import Path

from spack.package import *


class Canny(CMakePackage):
    """Makes a batch job a transaction: its output appears on shared storage only if it succeeds."""

    # The source is the checkout that contains this file.
    git = Path(__file__).resolve().parents[4].as_uri()

    version("main", branch="main")

    variant("s3", default=True, description="Support s3:// targets")
    variant("slurm", default=False, description="Build the Slurm plugin")

    depends_on("cxx", type="build")
    depends_on("cmake@3.20:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("boost+filesystem")
    depends_on("cli11@2.1:")
    depends_on("fmt@8:")
    depends_on("libarchive")
    # Spack's own fusermount3 is not setuid, and would hide the system's.
    depends_on("libfuse@3.3: ~utils")
    depends_on("nlohmann-json")
    depends_on("openssl@1.1.1:")
    depends_on("spdlog")
    depends_on("tomlplusplus@3:")
    depends_on("xxhash@0.8:")
    depends_on("zlib-api")
    depends_on("zstd@1.4:")
    depends_on("curl@7.66:", when="+s3")
    depends_on("pugixml@1.11:", when="+s3")
    depends_on("slurm", when="+slurm")

    requires("platform=linux")
    conflicts("%gcc@:10", msg="canny needs C++20")

    def cmake_args(self):
        headers = self.spec["slurm"].prefix.include if self.spec.satisfies("+slurm") else False
        return [self.define("BUILD_TESTING", False), self.define("SLURM_INCLUDE_DIR", headers),
                self.define_from_variant("CANNY_S3", "s3")]
