"""Time and memory grow in line with the entries. Run with -s to see the figures."""
import os
import tarfile
import zipfile

import pytest

from support import GIB, require
from support.archives import member


def write_archive(path, count):
    """Files of 100 bytes, 500 to a directory."""
    paths = (f"data/{number // 500:04}/sample-{number:07}.txt" for number in range(count))
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name in paths:
                archive.writestr(name, name.ljust(100))
        return
    # The headers differ only in the name and the checksum, and tarfile would take a minute over them.
    header = member("", bytes(100))[0].tobuf(tarfile.USTAR_FORMAT)
    checksum = int(header[148:154], 8)
    with open(path, "wb") as archive:
        for name in map(str.encode, paths):
            archive.write(name + header[len(name):148] + b"%06o" % (checksum + sum(name)) + header[154:]
                          + name.ljust(100).ljust(tarfile.BLOCKSIZE, b"\0"))
        archive.write(bytes(tarfile.RECORDSIZE))


@pytest.mark.long
@pytest.mark.parametrize("suffix", ["tar", "zip"])
def test_a_million_entries(alice, workdir, small_disk, suffix):
    require("time")
    disk = small_disk("tmpfs", 8 * GIB)
    seconds, resident = {}, {}
    for count in 100_000, 1_000_000:
        write_archive(workdir / f"a.{suffix}", count)
        done = alice.run("time", "-f", "%e %M", "canny", "extract", "--quiet", f"a.{suffix}", "-C", disk / "out",
                         timeout=900)
        seconds[count], resident[count] = map(float, done.stderr.split())
        print(f"{count:,} entries: {seconds[count]} s, {resident[count] * 1024 / 1e6:.0f} MB resident")
        assert sum(len(files) for _, _, files in os.walk(disk / "out")) == count
        alice.canny("rm", "-r", disk / "out", timeout=900)
    assert resident[1_000_000] * 1024 < 300e6
    print(f"ten times the entries took {seconds[1_000_000] / seconds[100_000]:.1f} times as long")
