"""usage: bundle.py ENVIRONMENT PREFIX

Copies the libraries that PREFIX/bin/canny needs out of a conda environment, with their licences.
"""
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import elf

Package = dict[str, Any]

# The code of these packages is compiled into the program.
HEADER_PACKAGES = {"cli11", "libboost-headers", "nlohmann_json", "tomlplusplus"}

NOTICE = """\
This archive contains the packages below, from conda-forge. The folder of each package has its licence, and the recipe
that names its source code and patches. The libraries are separate files in lib/canny, and you may replace them with
your own builds. They were stripped, and the paths that are stored in them were changed.

"""


def copy_libraries(environment: Path, program: Path, libraries: Path) -> set[Path]:
    """Returns the originals of the copies."""
    # A library may read settings or plugins from its build prefix. On another machine, anybody might own that path.
    build_prefix = os.fsencode(environment)
    nowhere = b"/dev/null/".ljust(len(build_prefix), b"_")[:len(build_prefix)]
    originals = set()
    pending = [*elf.needed_libraries(program), *elf.LOADED_LATER]
    libraries.mkdir(parents=True)
    while pending:
        copy = libraries / pending.pop()
        if not copy.exists():
            original = (environment / "lib" / copy.name).resolve(strict=True)
            originals.add(original)
            copy.write_bytes(original.read_bytes().replace(build_prefix, nowhere))
            subprocess.run(["strip", "--strip-unneeded", copy], check=True)
            set_search_path(copy, "$ORIGIN")
            pending += elf.needed_libraries(copy)
    return originals


def set_search_path(file: Path, path: str) -> None:
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", path, file], check=True)


def installed_packages(environment: Path) -> dict[str, Package]:
    records = [json.loads(record.read_text()) for record in sorted(environment.glob("conda-meta/*.json"))]
    return {record["name"]: record for record in records}


def metadata_of(package: Package) -> Path:
    return Path(package["extracted_package_dir"]) / "info"


def copy_licences(environment: Path, originals: set[Path], folder: Path) -> None:
    packages = installed_packages(environment)
    lines = []
    for name, package in packages.items():
        files = {environment / file for file in package["files"]}
        if name not in HEADER_PACKAGES and not files & originals:
            continue
        texts = [*metadata_of(package).glob("licenses/**/*"), *files & set(environment.glob("share/licenses/*/*"))]
        if not texts:
            sys.exit(f"bundle: the package {name} has no licence text")
        if package["license"].startswith("GPL-3.0"):
            # GCC's libraries come with the text of their exception, but without that of the GPL. patchelf has it.
            texts.append(metadata_of(packages["patchelf"]) / "licenses/COPYING")
        shutil.copytree(metadata_of(package) / "recipe", folder / name / "recipe")
        for text in texts:
            if not text.is_dir():
                shutil.copy(text, folder / name)
        lines.append(f"{name:<18} {package['version']:<10} {package['license']}\n")
    (folder / "README").write_text(NOTICE + "".join(lines))


def main(environment: Path, prefix: Path) -> None:
    program = prefix / "bin/canny"
    originals = copy_libraries(environment, program, prefix / "lib/canny")
    set_search_path(program, "$ORIGIN/../lib/canny")
    copy_licences(environment, originals, prefix / "share/licenses")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
