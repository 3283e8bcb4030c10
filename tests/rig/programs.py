"""Real programs, as bash scripts, for the tests to check and the benchmarks to time."""
from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    """`prepare` runs in the empty directory $INPUT. `run` and then `check` run in the output directory."""
    needs: tuple
    run: str
    prepare: str = ":"
    check: str = ":"
    is_reproducible: bool = False
    is_long: bool = False


SOURCES = "cp -r /usr/lib/python3.11/{asyncio,email,encodings,json,xml} .; find -name __pycache__ -prune | xargs rm -rf"
AWKWARD_TREE = f"""{SOURCES}
    ln json/tool.py hard; ln -s json/tool.py soft; chmod 444 json/*; chmod 555 json; touch -d 2001-02-03 xml email/*"""
SAME_TIMES = """diff <(cd "$INPUT"; find . -mindepth 1 ! -type l -printf '%p %Ts\\n' | sort) \\
                     <(find . -mindepth 1 ! -type l -printf '%p %Ts\\n' | sort)"""
GIT = "git -c user.name=Test -c user.email=test@example.org"

PROGRAMS = {
    "tar": Program(("tar",), 'tar -C "$INPUT" -c . | tar -x', AWKWARD_TREE, SAME_TIMES, is_reproducible=True),
    "rsync": Program(("rsync",), 'rsync -aH "$INPUT/" .', AWKWARD_TREE, SAME_TIMES, is_reproducible=True),
    "sort": Program(("sort",), 'mkdir spill; sort -n -S 200K -T spill -o sorted "$INPUT/numbers"',
                    "seq 300000 | shuf >numbers", "seq 300000 | cmp - sorted", is_reproducible=True),
    "git": Program(
        ("git",),
        prepare=f"""{SOURCES}; git init -q -b main; git add .; {GIT} commit -qm first; git branch first
            git rm -qr email; git mv xml markup; sed -i 1d json/*; {GIT} commit -qam second""",
        run=f"""git clone -q "$INPUT" clone; cd clone; git checkout -q first
            echo changed >>json/tool.py; {GIT} commit -qam third; git gc -q; git fsck --strict
            [ -z "$(git status --porcelain)" ]""",
        check='cd clone; git fsck --strict; [ -z "$(git status --porcelain)" ]; [ "$(git rev-list --count @)" = 2 ]'),
    "venv": Program(
        ("python3",),
        prepare=SOURCES,
        run="""python3 -m venv --without-pip env; cp -r "$INPUT" env/lib/python3.11/site-packages/copied
            env/bin/python -m compileall -q env/lib""",
        check="""[ "$(env/bin/python -c 'import sys; print(sys.prefix)')" = "$PWD/env" ]
            stale=$(env/bin/python -m compileall env/lib); [[ $stale != *Compiling* ]]"""),
    "hdf5": Program(
        ("python3",),
        run="""python3 -c '
import h5py, numpy
for step in range(20):
    with h5py.File("data.h5", "a") as file:
        file.create_dataset(f"step{step}", data=numpy.arange(100000) + step, chunks=(1000,), track_times=False)'""",
        check="""HDF5_USE_FILE_LOCKING=FALSE python3 -c '
import h5py
assert [h5py.File("data.h5")[f"step{step}"][-1] for step in range(20)] == list(range(99999, 100019))'"""),
    "make": Program(
        ("make", "cc"),
        prepare=r"""echo 'int main(void) { return puts("int answer = 42;") < 0; }' >generator.c
            echo 'extern int answer; int main(void) { return answer; }' >main.c
            printf 'CFLAGS = -w\nmain: main.o answer.o\nanswer.c: generator\n\t./generator >$@\n' >Makefile""",
        run='cp "$INPUT"/* .; make -s; make -q',
        check="make -q; status=0; ./main || status=$?; [ $status = 42 ]"),
    "autotools": Program(
        ("make", "cc"),
        prepare="tar xf /usr/src/binutils/binutils-*.tar.xz --strip-components 1",
        run="""for part in libiberty zlib libsframe bfd; do
                mkdir $part; (cd $part; "$INPUT/$part/configure" CFLAGS=-O0 --disable-nls; make MAKEINFO=true)
            done >log 2>&1""",
        check="""[ -s bfd/.libs/libbfd.a ]; touch before; make -C libiberty; make -C bfd MAKEINFO=true
            [ -z "$(find . -newer before -name '*.[oa]')" ]""",
        is_long=True),
}
