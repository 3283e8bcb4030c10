"""What the scenarios read. Each input is made once, and kept in the build directory."""
import fcntl
import shutil
import subprocess

from rig.machine import build_directory
from rig.programs import PROGRAMS

UNPACK_LINUX = "tar xf /usr/src/linux-source-6.1.tar.xz"
ZIP = "cd tree; zip -qry ../tree.zip ."
STAND_IN = f"mkdir tree; cp -r /usr/lib/python3.11/email tree/tools; {ZIP}"
# A copy of Debian's interpreter finds its library beside itself, as that of a conda environment does.
ENVIRONMENT = """mkdir -p env/bin env/lib/python3/dist-packages; cp -L /usr/bin/python3 env/bin
cp -a /usr/lib/python3.11 env/lib
cp -aL -t env/lib/python3/dist-packages $(printf "/usr/lib/python3/dist-packages/%s " {})
tar -cf env.tar.zst --zstd -C env ."""

# $SCALE divides the sizes.
RECIPES = {
    "tools": f"mkdir tree; {UNPACK_LINUX} -C tree --strip-components 1 linux-source-6.1/tools; {ZIP}",
    "linux": f"mkdir tree; {UNPACK_LINUX} -C tree; {ZIP}",
    "flat": "mkdir tree; head -c $((2000 * 4096 / SCALE)) /dev/urandom | split -b 4096 -a 4 - tree/",
    "large": "mkdir tree; head -c $((2**30 / SCALE)) /dev/urandom >tree/file",
    "parts": "mkdir -p tree/parts; size=$((12 * 2**20 / SCALE))\n"
             "head -c $((64 * size)) /dev/urandom | split -b $size - tree/parts/",
    "frames": "mkdir tree; size=$((32 * 2**20 / SCALE))\n"
              "head -c $((64 * size)) /dev/urandom | split -b $size - tree/",
    "environment": ENVIRONMENT.format("numpy scipy pandas dateutil pytz six.py"),
    "nothing": ":",
    **{name: program.prepare for name, program in PROGRAMS.items()},
}


def scale(tiny):
    return 128 if tiny else 1


def make(name, tiny, path):
    partial = path.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    recipe = STAND_IN if tiny and name in ("tools", "linux") else RECIPES[name]
    subprocess.run(["bash", "-euc", f"SCALE={scale(tiny)}; {recipe}"], cwd=partial, check=True)
    partial.rename(path)


def prepare(name, tiny):
    path = build_directory() / "bench-inputs" / (f"{name}-tiny" if tiny else name)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Tests that run in parallel may need the same input.
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            make(name, tiny, path)
    return path
