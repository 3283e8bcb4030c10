"""Reads what an ELF file needs at run time."""
import re
import subprocess
from pathlib import Path

# The libraries of glibc, which are the only ones that the archive takes from the system.
GLIBC = re.compile(r"(lib(c|m|dl|rt|pthread|util|resolv)|ld-linux[-\w]*)\.so\.\d")
# The program loads these only when it needs them, so its ELF file does not name them.
LOADED_LATER = ["libcurl.so.4"]


def _readelf(option: str, file: Path) -> str:
    return subprocess.run(["readelf", "--wide", option, file], check=True, stdout=subprocess.PIPE, text=True).stdout


def needed_libraries(file: Path) -> list[str]:
    """Returns the names of the libraries that the file needs directly, except those of glibc."""
    return [name for name in re.findall(r"\(NEEDED\).*\[(.*)\]", _readelf("--dynamic", file))
            if not GLIBC.fullmatch(name)]


def search_path(file: Path) -> list[str]:
    """Returns the file's RPATH. Unlike a RUNPATH, it comes before a user's $LD_LIBRARY_PATH."""
    return re.findall(r"\(RPATH\).*\[(.*)\]", _readelf("--dynamic", file))


def glibc_versions(file: Path) -> set[str]:
    """Returns the versions of glibc's symbols that the file needs, such as 2.17 or ABI_DT_RELR."""
    needs = _readelf("--version-info", file).partition("Version needs section")[2]
    return set(re.findall(r"Name: GLIBC_(\S+)", needs))
