"""A hostile, damaged or unsupported archive is refused with its cause, and changes nothing."""
import bz2
import gzip
import lzma
import random
import tarfile

import pytest

from support import MIB, assert_same_tree, names, require, snapshot
from support.archives import DOS, ZipMember, directory, flipped, hard_link, member, pax_header, symlink, tar_of, zip_of

NOISE = random.Random(1).randbytes(40_000)
TAR = tar_of(member("first", b"1"), member("second", NOISE), member("third", b"3"))
ZIP = zip_of(ZipMember(b"first", b"1"), ZipMember(b"second", NOISE, method=8), ZipMember(b"third", b"3"))


def zstd_frame(window_log):
    """TAR as one uncompressed block, followed by a checksum that is wrong."""
    header = b"\x28\xb5\x2f\xfd\x04" + bytes([(window_log - 10) << 3])
    return header + (len(TAR) << 3 | 1).to_bytes(3, "little") + TAR + bytes(4)


@pytest.fixture
def outside(alice, workdir, target):
    """A directory beside the target, to which a symlink in the target leads."""
    alice.sh("mkdir outside; echo precious >outside/file; ln -s ../outside target/door; echo old >target/first")
    return workdir / "outside"


@pytest.fixture
def refused(alice, workdir, target, outside, assert_clean):
    """Asserts that a dry run and a real one both refuse an archive in these words."""
    def check(archive, words, *flags, status=65):
        before = snapshot(target), snapshot(outside, times=True)
        (workdir / "archive").write_bytes(archive)
        for mode in ["--dry-run"], []:
            assert words in alice.canny("extract", "archive", "-C", target, *flags, *mode, status=status).stderr
        assert_same_tree(target, before[0])
        assert_same_tree(outside, before[1], times=True)
        assert_clean(target)
    return check


def cases(table):
    return pytest.mark.parametrize("archive, words", table.values(), ids=table.keys())


@cases({
    "dots": (tar_of(member("../outside/file")), "member ../outside/file: it has `..`"),
    "inner dots": (tar_of(member("a/../../outside/file")), "`..`"),
    "dos dots": (zip_of(ZipMember(b"..\\outside\\file", system=DOS)), "`..`"),
    "new link": (tar_of(symlink("l", "../outside"), member("l/file")), "leads out of the destination"),
    "old link": (tar_of(member("door/file")), "symlink door, which leads out"),
    "absolute link": (tar_of(symlink("l", "/nonexistent"), member("l/file")), "is absolute"),
    "chain of links": (tar_of(directory("d"), symlink("d/up", ".."), symlink("l", "d/up/../outside"),
                              member("l/file")), "leads out"),
    "swapped link": (tar_of(directory("d"), symlink("l", "d"), member("l/fine"), symlink("l", "../outside"),
                            member("l/file")), "leads out"),
    "zip link": (zip_of(ZipMember(b"l", b"../outside", mode=0o120777), ZipMember(b"l/file")), "leads out"),
    "zip directory": (zip_of(ZipMember(b"door/", mode=0o40700)), "leads out"),
    "loop": (tar_of(symlink("a", "b"), symlink("b", "a"), member("a/f")), "loop"),
    "hard link by dots": (tar_of(hard_link("h", "../outside/file")), "`..`"),
    "hard link by link": (tar_of(hard_link("h", "door/file")), "leads out"),
    "hard link to nothing": (tar_of(hard_link("h", "/etc/passwd")), "hard link to /etc/passwd"),
    "hard link to a directory": (tar_of(directory("d"), hard_link("h", "d")), "hard link to d"),
    "the destination": (tar_of(symlink(".", "../outside")), "the destination itself"),
    "reserved name": (tar_of(symlink(".canny-lock", "x")), "keeps for itself"),
    "long name": (tar_of(member("n" * 256)), "255 bytes"),
    "zero byte": (zip_of(ZipMember(b"\xff\0a")), "zero byte"),
    "terminal codes": (tar_of(member("\x1b[2J/../x")), r"\x1b[2J"),
    "overlap": (zip_of(ZipMember(b"a", NOISE), ZipMember(b"b", NOISE), overlapping=True), "overlaps"),
})
def test_nothing_lands_outside_the_destination(refused, archive, words):
    refused(archive, words)


def test_absolute_names_and_replaced_links_stay_inside(alice, target, outside):
    before = snapshot(outside, times=True)
    archive = tar_of(member(f"{outside}/file", b"1"), symlink("l", outside / "file"), member("l", b"2"),
                     directory("door", 0o700), member("door/file", b"3"))
    assert "leading /" in alice.canny("extract", "-", "-C", target, stdin=archive).stderr
    assert [(target / name).read_text() for name in (f".{outside}/file", "l", "door/file")] == ["1", "2", "3"]
    assert_same_tree(outside, before, times=True)


@cases({
    "empty": (b"", "it is empty"),
    "text": (b"<html>Not found</html>" * 99, "not a zip, tar, 7z or cpio"),
    "compressed text": (gzip.compress(b"text" * 999), "not a zip, tar, 7z or cpio"),
    "tar cut in data": (TAR[:9000], "member second: Truncated"),
    "tar cut in a header": (TAR[:1100], "after member first: Truncated"),
    "tar cut between members": (TAR[:1024], "after member first: it is cut off"),
    "tar header": (flipped(TAR, 1030), "after member first: Damaged"),
    "tar header of zeros": (TAR[:1024] + bytes(512) + TAR[1536:], "overwritten with zeros"),
    "tar cut after a global header": (tar_of(member("f"), pax_header("g", comment="x"))[:1536], "it is cut off"),
    "global header": (tar_of(member("pax", b"99 mtime=5\n", type=b"g"), member("f")), "pax header is damaged"),
    "pax time": (tar_of(pax_header("x", mtime="soon"), member("f")), "invalid mtime"),
    "tar of a zip without its header": (bytes(512) + tar_of(member("inner.zip", ZIP))[512:], "overwritten with zeros"),
    "damaged tar of a zip": (flipped(tar_of(member("inner.zip", ZIP)), 3), "damaged"),
    "gzip data": (flipped(gzip.compress(TAR), 20_000), "gzip data is damaged"),
    "gzip checksum cut": (gzip.compress(TAR)[:-4], "gzip data is cut off"),
    "bzip2 data": (flipped(bz2.compress(TAR), 20_000), "cannot extract archive"),
    "xz data": (flipped(lzma.compress(TAR), 20_000), "cannot extract archive"),
    "xz ending cut": (lzma.compress(TAR + bytes(MIB))[:-4], "cannot extract archive"),
    "zstd window": (zstd_frame(32), "zstd window is larger than the limit of 2 GiB"),
    "zstd checksum": (zstd_frame(31), "zstd data is damaged"),
    "zstd checksum cut": (zstd_frame(31)[:-1], "zstd data is cut off"),
    "zip of a zip cut": (zip_of(ZipMember(b"inner.zip", ZIP), ZipMember(b"last", NOISE))[:-500], "cut off"),
    "zip checksum with spare bytes": (zip_of(ZipMember(b"f", NOISE, method=8, spare=b"\0", checksum=1)), "checksum"),
    "zip checksum of nothing": (zip_of(ZipMember(b"f", checksum=1)), "checksum"),
    "zip cut": (ZIP[:-30], "cut off"),
    "zip data": (flipped(ZIP, 20_000), "member second: ZIP bad CRC"),
    "zip name": (flipped(ZIP, 31), "member first has another name"),
    "zip directory": (flipped(ZIP, ZIP.rindex(b"PK\1\2")), "directory is damaged"),
    "zip link": (flipped(zip_of(ZipMember(b"l", b"text", mode=0o120777)), 32), "bad checksum"),
    "deflate64": (zip_of(ZipMember(b"fine"), ZipMember(b"big", NOISE, method=9)),
                  "member big: its compression method, Deflate64"),
})
def test_damage_is_named(refused, archive, words):
    refused(archive, words)


@pytest.mark.parametrize("pack, words", [
    ("zip -q -P word made.zip f", "member f: it is encrypted"), ("7z a -pword made.7z f", "member f: it is encrypted"),
    ("7z a -pword -mhe made.7z f", "encrypted"), ("7z a -tzip -mm=Deflate64 made.zip f", "Deflate64"),
    ("7z a made.7z f; truncate -s -20 made.7z", "cannot extract"), ("zip -q0 -s 64k made.zip f; rm made.z0*", "split"),
    ("echo f | cpio -o -H newc | head -c 9000 >made.cpio || :", "member f"),
    ("tar c f | zstd | head -c -2 >made.zst", "cannot extract")])
def test_what_real_programs_encrypt_or_split_is_refused(alice, workdir, refused, pack, words):
    require("7z", "cpio", "zstd")
    alice.sh(f"seq 20000 >f; {pack}")
    refused(next(workdir.glob("made.*")).read_bytes(), words)


@pytest.mark.seeds(3)
@pytest.mark.parametrize("archive", [ZIP, gzip.compress(TAR), lzma.compress(TAR)], ids=["zip", "gzip", "xz"])
def test_a_flipped_bit_never_gives_wrong_contents(alice, target, archive, seed):
    chance = random.Random(seed)
    for attempt in range(4):
        position = chance.choice([chance.randrange(len(archive)), chance.randrange(-250, 150)])
        out = target / str(attempt)
        status = alice.canny("extract", "-", "-C", out, stdin=flipped(archive, position), status=None).status
        assert status in (0, 65)
        if status == 0:
            assert [(out / name).read_bytes() for name in names(out)] == [b"1", NOISE, b"3"]
        assert out.exists() == (status == 0)


@pytest.mark.parametrize("archive, flag, enough", [
    (TAR, "--max-entries", 3), (ZIP, "--max-entries", 3), (tar_of(member("a/b/c")), "--max-entries", 3),
    (tar_of(member("./a/b/c")), "--max-depth", 3), (TAR, "--max-size", 40_002), (ZIP, "--max-size", 40_002)],
    ids=["tar entries", "zip entries", "implied entries", "depth", "tar size", "zip size"])
def test_limits_are_exact_and_adjustable(alice, target, refused, archive, flag, enough):
    refused(archive, f"raise {flag}", flag, enough - 1)
    alice.canny("extract", "-", "-C", target, flag, enough, stdin=archive)


def test_the_default_limits_refuse_on_the_header_alone(refused):
    refused(member("bomb", size=1 << 50)[0].tobuf(tarfile.GNU_FORMAT) + bytes(MIB), "--max-size")
    refused(tar_of(member("d/" * 10_000 + "f")), "--max-depth")


@pytest.mark.parametrize("archive, words, flags, status", [
    (TAR, "no member matches fourth", ["--member", "first", "--member", "fourth"], 65),
    (zip_of(ZipMember(b"\x81")), "is not in CP932", ["--encoding", "CP932"], 65),
    (TAR, "unknown encoding", ["--encoding", "klingon"], 64),
    (TAR, "--strip-components", ["--strip-components=many"], 64),
    (TAR, "cannot open second", ["second"], 74),
    (tar_of(member("first/below")), "Not a directory", [], 74),
    (tar_of(member("d/f"), member("d")), "not empty", [], 74),
    (tar_of(member("null", type=tarfile.CHRTYPE, devmajor=1, devminor=3)), "device null", [], 74)],
    ids=lambda value: value if isinstance(value, str) else "")
def test_what_cannot_be_done_is_explained(refused, archive, words, flags, status):
    refused(archive, words, *flags, status=status)
