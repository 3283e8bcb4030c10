"""usage: check.py PREFIX

Fails unless the tree at PREFIX needs nothing from the system but glibc 2.28.
"""
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import elf

OLDEST_GLIBC = (2, 28)


def problems_of(file: Path, libraries: Path) -> Iterator[str]:
    for version in sorted(elf.glibc_versions(file)):
        if not re.fullmatch(r"[\d.]+", version) or tuple(map(int, version.split("."))) > OLDEST_GLIBC:
            yield f"needs GLIBC_{version}"
    needed = elf.needed_libraries(file)
    for name in needed:
        if not (libraries / name).is_file():
            yield f"needs {name}, which is not in the archive"
    if needed and elf.search_path(file) != ["$ORIGIN" if file.parent == libraries else "$ORIGIN/../lib/canny"]:
        yield "does not look for its libraries in the archive"


def main(prefix: Path) -> int:
    libraries = prefix / "lib/canny"
    files = [prefix / "bin/canny", *sorted(libraries.glob("*"))]
    problems = [f"{file.name} {problem}" for file in files for problem in problems_of(file, libraries)]
    problems += [f"{name} is not in the archive" for name in elf.LOADED_LATER if not (libraries / name).is_file()]
    print("\n".join(problems) or f"These {len(files)} files need only glibc {OLDEST_GLIBC[0]}.{OLDEST_GLIBC[1]}.")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
