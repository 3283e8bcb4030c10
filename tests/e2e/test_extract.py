"""canny extract leaves what GNU tar and unzip would."""
import bz2
import gzip
import lzma
import os
import struct
import tarfile
from pathlib import Path

import pytest

from support import GIB, MIB, PROJECT_GID, assert_same_tree, names, require, snapshot
from support.archives import (DOS, TRAILING_SIZES_FLAG, UTF8_FLAG, ZipMember, directory, hard_link, member, pax_header,
                              symlink, tar_of, unicode_path, with_mode_field, zip_of)
from support.samples import varied_tree


def compare(user, workdir, peer, ours, setup=":", ignore=()):
    """Runs two scripts, each in a directory of its own, and compares all below them. Returns canny's."""
    trees = []
    for name, script in ("expected", peer), ("actual", ours):
        user.sh(f"umask 027; {setup}; {script}", cwd=user.mkdir(workdir / name))
        trees.append(snapshot(workdir / name, times=True, ignore=ignore))
        for entry in trees[-1].values():
            if entry["mtime"] > 1.6e18:  # no archive here is that young, so nobody set this time
                entry["mtime"] = "now"
    assert_same_tree(trees[1], trees[0])
    return workdir / "actual"


def compare_with_tar(user, workdir, archive, flags="", setup=":"):
    (workdir / "a.tar").write_bytes(archive)
    return compare(user, workdir, f"tar xf ../a.tar {flags}", f"canny extract ../a.tar {flags}", setup)


@pytest.mark.parametrize("dialect", ["gnu", "oldgnu", "posix"])
def test_a_tar_unpacks_as_with_gnu_tar(anyone, bob, workdir, assert_clean, dialect):
    varied_tree(bob, workdir)
    bob.sh(f"chmod 6755 tree/program; chmod 1777 tree/open; tar cSf a.tar --format={dialect} tree")
    assert_clean(compare(anyone, workdir, "tar xf ../a.tar", "LC_ALL=C canny extract ../a.tar"))


@pytest.mark.parametrize("dialect", ["v7", "ustar"])
def test_old_tar_dialects(alice, workdir, dialect):
    alice.sh(f"mkdir -p t/d; echo 1 >t/d/f; ln -s d t/l; ln t/d/f t/h; tar cf a.tar --format={dialect} t")
    compare(alice, workdir, "tar xf ../a.tar", "canny extract ../a.tar")


def test_a_zip_unpacks_as_with_unzip(anyone, bob, workdir):
    varied_tree(bob, workdir)
    # unzip drops control characters from names, and leaves a symlink's time unset.
    bob.sh(r"rm tree/pipe tree/$'new\nline' tree/$'\xff\xfe'; chmod 4755 tree/program; zip -qry a.zip tree")
    same_links = "find . -type l -exec touch -h -d @1 {} +"
    compare(anyone, workdir, f"unzip -q ../a.zip; {same_links}", f"LC_ALL=C canny extract ../a.zip; {same_links}")


def test_a_zip_from_windows_gets_the_umask(anyone, workdir):
    (workdir / "a.zip").write_bytes(zip_of(
        ZipMember(b"d/", system=DOS, dos_attributes=0x10), ZipMember(b"d/f", b"1", system=DOS),
        ZipMember(b"read-only", b"2", system=DOS, dos_attributes=1), ZipMember(b"implied/g", b"3", system=11)))
    compare(anyone, workdir, "unzip -q ../a.zip", "canny extract ../a.zip")


@pytest.mark.parametrize("program", ["gzip", "bzip2", "xz", "lzma", "zstd", "lz4", "lzip", "compress"])
def test_every_compression_from_a_pipe(alice, workdir, target, program):
    require(program)
    data = b"text" * MIB
    alice.sh(f"{program} -c | canny extract - -C target", stdin=tar_of(member("f", data)))
    assert (target / "f").read_bytes() == data


def test_a_gzip_file_of_several_parts_with_padding(alice, target):
    whole = tar_of(member("f", b"x" * 9000))
    alice.canny("extract", "-", cwd=target, stdin=gzip.compress(whole[:700]) + gzip.compress(whole[700:]) + bytes(99))
    assert (target / "f").read_bytes() == b"x" * 9000


@pytest.mark.parametrize("pack, unsupported", [
    ("find tree -depth -print0 | cpio -0o -H newc >a", ""), ("find tree -print0 | cpio -0o -H odc >a", ""),
    ("7z a -snl a.7z tree; mv a.7z a", r"pipe sub/hard $'\xff\xfe' $'e\xcc\x81'"),
    ("zip -qry a.zip tree; mv a.zip a", "pipe sub/hard")])
def test_other_formats_come_back_through_a_pipe(alice, workdir, target, assert_clean, pack, unsupported):
    require("cpio", "7z")
    tree = varied_tree(alice, workdir)
    alice.sh(f"(cd tree; rm -f {unsupported}); {pack}; umask 0; cat a | LC_ALL=C canny extract - -C target")
    assert_same_tree(target / "tree", tree, ignore=["holes"])
    assert_clean(target)


@pytest.mark.parametrize("kept", ["a", "b"])
def test_either_name_of_a_linked_file_in_a_cpio_has_its_contents(alice, target, kept):
    require("cpio")
    alice.sh(f"echo data >a; ln a b; ls a b | cpio -o -H newc | canny extract - -C target --member {kept}")
    assert names(target) == [kept] and (target / kept).read_text() == "data\n"


def test_global_pax_headers_apply_as_in_gnu_tar(root, workdir):
    compare_with_tar(root, workdir, tar_of(
        pax_header("g", comment="commit", mtime=5.25, atime=1, uid=7, gid=8), member("global", uname="root"),
        directory("d"), symlink("l", "d"), member("long" * 30, bytes(300_000)),
        pax_header("x", mtime=6, uid=9), member("own", uname="daemon"), member("global again"),
        pax_header("g", comment="x" * 300_000, gid=10, uname="daemon"), member("replaced", uname="bin"),
        pax_header("g", path="renamed", linkpath="d"), symlink("a", "b"),
        pax_header("x", path="own name", linkpath="own text", uname="daemon"), symlink("a", "b"),
        pax_header("g", comment="no member follows")))


def test_times_before_1970_survive_a_held_transaction(alice, workdir):
    members = [member("base-256", mtime=-86400), directory("d", mtime=-2**31)]
    for time in "-86400.25", "-0.5", "-1", "-1.0000000001", "-1.9999999999", "1.9999999999":
        members += [pax_header("x", mtime=time), member(f"at {time}")]
    (workdir / "a.tar").write_bytes(tar_of(*members, pax_header("g", mtime="-7.75"), symlink("l", "d")))
    compare(alice, workdir, "tar xf ../a.tar", "canny commit $(canny extract --hold ../a.tar)")


def test_a_zip_time_before_1970_is_not_taken_for_one_after_2038(alice, workdir):
    alice.sh("touch -d 1960-01-01 early; touch -d '2040-01-01 0:0:1' late; zip -q a.zip early late")
    compare(alice, workdir, "TZ=EST5 unzip -q ../a.zip", "TZ=EST5 canny extract ../a.zip")
    assert (workdir / "actual/early").stat().st_mtime == (workdir / "expected/early").stat().st_mtime
    assert (workdir / "actual/late").stat().st_mtime == (workdir / "late").stat().st_mtime


def test_only_the_permissions_in_a_tars_mode_field_count(anyone, workdir):
    fields = [b"0100644\0", b"0040755\0", b"0120600\0", b"77770750", b"\x80\0\0\1\0\1\x81\xa4", b"\0" b"000644\0"]
    headers = [with_mode_field(tar_of(make(f"{make.__name__}{number}")), field)[:512]
               for number, field in enumerate(fields) for make in (member, directory)]
    compare_with_tar(anyone, workdir, b"".join(headers) + bytes(1024))


def test_a_zip_member_of_an_odd_type_is_a_regular_file(alice, workdir):
    modes = [0o644, 0o10600, 0o20644, 0o40755, 0o60640, 0o140755, 0o170644]
    (workdir / "a.zip").write_bytes(zip_of(*(ZipMember(b"%o" % mode, b"data", mode=mode) for mode in modes),
                                           ZipMember(b"empty link", mode=0o120755), ZipMember(b"d/", mode=0o100755)))
    compare(alice, workdir, "unzip -q ../a.zip", "canny extract ../a.zip")


@pytest.mark.parametrize("prefix, ours", [(bytes(4096), "../a.zip"), (b"PK00", "- < <(cat ../a.zip)")],
                         ids=["file", "pipe"])
def test_spare_bytes_in_and_around_a_zip_are_ignored(alice, workdir, prefix, ours):
    members = [ZipMember(b"%d-%d-%d" % (method, flags, size), os.urandom(size), method=method, flags=flags,
                         spare=b"\0spare" if method else b"", gap=b"gap")
               for method in (0, 8, 12) for flags in (0, TRAILING_SIZES_FLAG) for size in (0, 9, 262_144)]
    link = ZipMember(b"link", b"text", mode=0o120777, method=12, spare=b"\0")
    (workdir / "a.zip").write_bytes(zip_of(*members, link, prefix=prefix) + bytes(65_536))
    compare(alice, workdir, "unzip -q ../a.zip; touch -h -d @1 link", f"canny extract {ours}; touch -h -d @1 link")


def test_padding_and_long_windows_are_accepted_as_by_tar(alice, workdir):
    require("zstd")
    (workdir / "a.bz2").write_bytes(bz2.compress(tar_of(member("bz2", b"1"))) + b"garbage")
    (workdir / "a.xz").write_bytes(lzma.compress(tar_of(member("xz", b"2")) + b"garbage", preset=0) + bytes(512))
    # zstd keeps the whole window only if it does not know the size of its input.
    alice.sh(r"printf 'P*M\x18\1\0\0\0x' >a.zst; cat | zstd -1 --long=31 >>a.zst",
             stdin=tar_of(member("zst", b"3" * MIB)))
    compare(alice, workdir, "tar xf ../a.bz2; tar xf ../a.xz; tar -I 'zstd --long=31' -xf ../a.zst",
            "canny extract ../a.bz2 ../a.xz ../a.zst")


def test_an_archive_or_a_pattern_may_be_named_twice(alice, workdir):
    (workdir / "a.tar").write_bytes(tar_of(directory("d"), member("d/f", b"1"), hard_link("d/h", "d/f"), member("g")))
    compare(alice, workdir, "tar xf ../a.tar d; tar xf ../a.tar d",
            "canny extract ../a.tar .././a.tar --member d --member d --member ./d/f")


def test_later_duplicates_win(anyone, workdir):
    compare_with_tar(anyone, workdir, tar_of(
        member("f", b"first"), hard_link("h", "f"), member("f", b"second", mode=0o600), hard_link("f", "f"),
        directory("d"), member("d", b"was a directory"), member("e", b"was a file"), directory("e"), member("e/x"),
        symlink("s", "f"), member("s", b"was a link"), member("late/x"), directory("late", 0o700, mtime=5)))


def test_a_tar_merges_into_an_existing_tree(anyone, workdir):
    setup = ("mkdir -p d/keep empty real; echo old >d/f; ln d/f other-name; echo 1 >d/g; ln -s real via; "
             "ln -s real replaced; ln -s d/g link")
    compare_with_tar(anyone, workdir, tar_of(
        directory(".", 0o750), directory("d", 0o711), member("d/f", b"new"), member("empty", b"now a file"),
        member("via/f", b"through"), directory("replaced"), member("link", b"not through"), hard_link("h", "d/g")),
        setup=setup)


def test_a_zip_merges_into_an_existing_tree(alice, workdir):
    (workdir / "a.zip").write_bytes(zip_of(
        ZipMember(b"d/", mode=0o40777), ZipMember(b"d/f", b"new"), ZipMember(b"via/", mode=0o40777),
        ZipMember(b"via/f", b"through")))
    compare(alice, workdir, "unzip -qo ../a.zip", "canny extract ../a.zip",
            setup="mkdir d real; echo old | tee d/f >d/g; ln -s real via")


@pytest.mark.parametrize("flags", [
    "--strip-components 1", "--strip-components 2", "--exclude '*.o'", "--exclude sub", "--exclude ./top/sub",
    "--exclude 'top/*/b' --exclude z.o", "--same-permissions", "--no-same-permissions --no-same-owner"])
def test_flags_mean_what_they_do_to_tar(anyone, workdir, flags):
    compare_with_tar(anyone, workdir, tar_of(
        directory("./top"), member("./top/a", b"a", mode=0o666, uid=7), hard_link("./top/h", "./top/a"),
        member("./top/z.o"), directory("./top/sub"), member("./top/sub/b"), member("./top/sub/c.o"),
        member("./top/subway")), flags)


def test_members_are_chosen_by_name_or_glob(alice, target):
    archive = tar_of(*map(member, ["./a/1", "./a/2", "./ab", "./b/x.c", "./b/y.h", "./c[1]"]))
    alice.canny("extract", "-", "--member", "a/", "--member", "*.c", "--member", "c[1]", cwd=target, stdin=archive)
    assert names(target) == ["a", "a/1", "a/2", "b", "b/x.c", "c[1]"]


def test_several_archives_make_one_transaction_and_a_missing_destination(alice, workdir, target, assert_clean):
    (workdir / "1.tar").write_bytes(tar_of(member("both", b"tar"), member("one")))
    (workdir / "2.zip").write_bytes(zip_of(ZipMember(b"both", b"zip")))
    (workdir / "empty.zip").write_bytes(zip_of())
    (workdir / "empty.tar").write_bytes(tar_of())
    held = alice.canny("extract", "1.tar", "2.zip", "empty.zip", "empty.tar", "-C", target / "new/deeper", "--hold")
    assert not (target / "new").exists()
    alice.canny("commit", held.stdout.split()[-1])
    assert names(target) == ["new", "new/deeper", "new/deeper/both", "new/deeper/one"]
    assert (target / "new/deeper/both").read_text() == "zip"
    assert_clean(target)


@pytest.mark.parametrize("entry, flags, name", [
    (ZipMember("世界".encode(), flags=UTF8_FLAG, system=DOS), [], "世界"),
    (ZipMember("世界".encode(), system=DOS), [], "世界"),
    (ZipMember("e\u0301".encode(), flags=UTF8_FLAG), [], "e\u0301"),
    (ZipMember(b"\xff", flags=UTF8_FLAG), [], os.fsdecode(b"\xff")),
    (ZipMember(b"caf\xe9"), [], os.fsdecode(b"caf\xe9")),
    (ZipMember("café".encode("cp437"), system=DOS), [], "café"),
    (ZipMember(b"??", system=DOS, extra=unicode_path(b"??", "世界")), [], "世界"),
    (ZipMember("表\\ソ.txt".encode("cp932"), system=DOS), ["--encoding", "CP932"], "表/ソ.txt"),
    (ZipMember("世界".encode(), flags=UTF8_FLAG), ["--encoding", "CP932"], "世界"),
    (ZipMember(b"a\\b.txt", system=DOS), [], "a/b.txt"),
    (ZipMember(b"a\\b.txt"), [], "a\\b.txt")])
def test_no_name_in_a_zip_is_dropped_in_the_c_locale(alice, target, entry, flags, name):
    alice.canny("extract", "-", *flags, cwd=target, stdin=zip_of(entry), env={"LC_ALL": "C"})
    assert (target / name).is_file() and names(target)[-1] == name


def test_the_encoding_applies_to_a_tar_and_its_backslashes_stay(alice, target):
    name = os.fsdecode("表".encode("cp932"))
    archive = tar_of(member(name, b"1"), symlink("a\\b", name))
    alice.canny("extract", "-", "--encoding", "CP932", cwd=target, stdin=archive)
    assert names(target) == ["a\\b", "表"] and (target / "a\\b").read_text() == "1"


@pytest.mark.parametrize("method", [0, 8])
def test_a_zip64_whose_sizes_trail_the_data(alice, target, method):
    data = os.urandom(100_000) + b"PK\7\x08" + bytes(100_000)
    archive = zip_of(ZipMember(b"f", data, flags=TRAILING_SIZES_FLAG, method=method), ZipMember(b"g", b"next"))
    alice.canny("extract", "-", cwd=target, stdin=archive)
    assert (target / "f").read_bytes() == data and (target / "g").read_bytes() == b"next"


@pytest.mark.parametrize("flags", ["", "-fz"])
def test_a_zip_between_a_program_and_a_long_comment(alice, workdir, target, flags):
    alice.sh(f"echo data >f; zip -q {flags} a.zip f")
    # zip's own -z would spoil a zip64. The last two bytes are the comment's length.
    commented = (workdir / "a.zip").read_bytes()[:-2] + b"\xff\xff" + b"c" * 0xffff
    (workdir / "a.exe").write_bytes(Path("/bin/true").read_bytes() + commented)
    alice.canny("extract", "a.exe", "-C", target)
    assert (target / "f").read_text() == "data\n"


@pytest.mark.parametrize("order", [1, -1])
def test_a_zip_whose_directory_is_read_in_batches(alice, target, order):
    padding = struct.pack("<2H", 0x7777, 60_000) + bytes(60_000)
    members = [ZipMember(b"%d" % (n % 80), b"%d" % n, extra=padding) for n in range(90)]
    alice.canny("extract", "-", cwd=target, stdin=zip_of(*members, order=order))
    assert {path.name: path.read_text() for path in target.iterdir()} == {str(n % 80): str(n) for n in range(90)}


@pytest.mark.parametrize("top", ["d", "."])
def test_read_only_entries_can_be_extracted_twice_and_rolled_back(alice, target, assert_clean, top):
    def extract(text, *flags):
        archive = tar_of(directory(top, 0o555, mtime=1000), member(f"{top}/f", text, mode=0o444, mtime=2000))
        return alice.canny("extract", "-", "-C", target / "out", *flags, stdin=archive)

    def found():
        return [(path.stat().st_mode & 0o777, path.stat().st_mtime) for path in (extracted, extracted / "f")]
    extracted = target / "out" / top
    alice.canny("rollback", extract(b"discarded", "--hold").stdout.split()[-1])
    assert names(target) == []
    for text in b"first", b"second":
        extract(text)
        assert (extracted / "f").read_bytes() == text and found() == [(0o555, 1000), (0o444, 2000)]
    alice.canny("rollback", extract(b"discarded", "--hold").stdout.split()[-1])
    assert (extracted / "f").read_bytes() == b"second" and [mode for mode, _ in found()] == [0o555, 0o444]
    assert_clean(target)


@pytest.mark.parametrize("flags", ["--format=gnu", "--sparse-version=0.0 --format=posix", "--format=posix"])
def test_a_huge_sparse_file_stays_sparse(alice, workdir, target, flags):
    source = alice.mkdir(workdir / "source")
    alice.sh("truncate -s 10G f hole; for at in 0 5000; do seq 9000 | dd of=f bs=1M seek=$at conv=notrunc; done; "
             f"tar cSf - {flags} f hole | canny extract - -C ../target --max-size 1M", cwd=source)
    assert (target / "f").stat().st_size == 10 * GIB and (target / "f").stat().st_blocks * 512 < MIB
    assert_same_tree(target, source)


def test_entries_take_the_group_of_a_colleagues_project_directory(alice, bob, workdir):
    shared = bob.mkdir(workdir / "shared", 0o2775, PROJECT_GID)
    archive = tar_of(directory(".", 0o700), directory("d"), member("d/f"), dialect=tarfile.PAX_FORMAT)
    alice.canny("extract", "-", "-C", shared, stdin=archive)
    assert (shared / "d/f").stat().st_gid == PROJECT_GID
    assert [path.stat().st_mode & 0o7777 for path in (shared, shared / "d")] == [0o2775, 0o2755]


def test_an_acl_in_the_archive_does_not_widen_a_stored_mode(alice, workdir):
    require("setfacl")
    alice.sh("mkdir source; cd source; setfacl -d -m g:project:rx .; touch secret shared; mkdir private; "
             "chmod 600 secret; chmod 700 private; setfacl -b shared; chmod 640 shared; setfacl -m u:bob:rw shared; "
             "tar --acls -cf ../acls.tar *")
    alice.canny("extract", "-p", "acls.tar", "-C", "out")
    assert alice.sh("stat -c %a private secret shared", cwd=workdir / "out").stdout.split() == ["700", "600", "660"]
