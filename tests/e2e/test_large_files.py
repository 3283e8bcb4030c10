"""Output larger than scratch, and changes that cost what they change."""
import os
import re
import shutil

import pytest

from rig.trees import data_extents
from support import GIB, MIB, names, require, wait_until
from support.transactions import listed, start_paused

STREAM = "seq 1000000000 | head -c"
FILE_SYSTEMS = ["xfs", "ext4", "btrfs", "tmpfs"]


def write_and_check(size, next_command=""):
    """A script that writes a stream to `big`, and prints its checksum."""
    return f"({STREAM} {size} || true) | tee big | cksum; {next_command}"


def checksum(user, path):
    return user.sh('cksum <"$1"', path, timeout=600).stdout


def many_files(count, size):
    """A script that writes files of random bytes, a thousand to a directory, and prints their checksums."""
    return f"""python3 -c '
import hashlib, os
for n in range({count}):
    os.makedirs(str(n // 1000), exist_ok=True)
    with open(f"{{n // 1000}}/{{n}}", "wb") as file:
        file.write(data := os.urandom({size}))
    print(hashlib.sha1(data).hexdigest(), "", file.name)'"""


@pytest.fixture
def out(slowfs, alice):
    """Mounts a slowfs with an empty directory of alice's, and gives that directory's two paths too."""
    def mount(**settings):
        storage = slowfs(**{"rtt_us": 500, **settings})
        return storage, alice.mkdir(storage.mnt / "out"), storage.back / "out"
    return mount


@pytest.mark.parametrize("kind", FILE_SYSTEMS)
def test_one_file_passes_through_a_small_scratch_disk(alice, out, small_disk, kind, assert_clean):
    scratch = small_disk(kind, 32 * MIB)
    before = names(scratch)
    _, target, back = out(mbps=100)
    done = alice.job(target, write_and_check(128 * MIB), "--scratch", scratch)
    assert checksum(alice, back / "big") == done.stdout
    assert names(scratch) == before
    assert ("tmpfs" in done.stderr.replace(str(scratch), "")) == (kind == "tmpfs")
    assert_clean(back)


@pytest.mark.parametrize("kind", FILE_SYSTEMS)
def test_many_files_pass_through_a_small_scratch_disk(alice, out, small_disk, kind):
    _, target, back = out(mbps=50)
    done = alice.job(target, many_files(1500, 43_000), "--scratch", small_disk(kind, 32 * MIB))
    assert len(names(back)) == 1502
    alice.run("sha1sum", "--check", "--quiet", stdin=done.stdout, cwd=back)


def test_many_writers_share_a_tiny_limit(alice, out):
    _, target, back = out(mbps=100)
    done = alice.job(target, "for n in $(seq 24); do head -c 3M /dev/urandom | tee $n | cksum >$n.sum & done; wait",
                     "--scratch-limit", "4M")
    for number in range(1, 25):
        assert checksum(alice, back / str(number)) == (back / f"{number}.sum").read_text(), done


def test_the_limit_bounds_what_scratch_holds(alice, out, small_disk):
    scratch = small_disk("tmpfs", 256 * MIB)
    _, target, back = out(mbps=50)
    job = alice.start_job(target, write_and_check(64 * MIB), "--scratch", scratch, "--scratch-limit", "8M")
    peak = 0
    while job.popen.poll() is None:
        peak = max(peak, shutil.disk_usage(scratch).used)
        os.sched_yield()
    assert checksum(alice, back / "big") == job.wait().stdout
    assert 0 < peak <= 9 * MIB


def test_a_neighbour_filling_the_scratch_disk_only_slows_the_job(alice, out, small_disk):
    scratch = small_disk("ext4", 96 * MIB)
    _, target, back = out(mbps=100)
    script = f"head -c 8M /dev/urandom >early; fallocate -l 72M {scratch}/neighbour; " + write_and_check(96 * MIB)
    done = alice.job(target, script, "--scratch", scratch)
    assert checksum(alice, back / "big") == done.stdout


@pytest.mark.parametrize("size, limit", [(64 * MIB, "4M"), pytest.param(GIB, "64M", marks=pytest.mark.long)])
def test_shipped_bytes_can_be_reread_and_rewritten(alice, out, target, size, limit):
    script = write_and_check(size, f"""
        for at in 0 4095 {size // 2} {size - 3}; do
            printf changed | dd of=big bs=1 seek=$at conv=notrunc status=none
        done
        sync big; dd if=big iflag=nocache count=0 status=none; cksum <big""")
    _, slow, back = out(mbps=200)
    assert alice.job(slow, script, "--scratch-limit", limit, timeout=600).stdout == alice.sh(script, cwd=target).stdout
    alice.run("cmp", back / "big", target / "big")


@pytest.mark.parametrize("status", [0, 1])
@pytest.mark.parametrize("change, growth", [("oflag=append", MIB), ("seek=5000", 0)])
def test_a_small_change_to_a_huge_file_moves_only_the_change(alice, out, change, growth, status, assert_clean):
    storage, target, back = out()
    alice.sh("seq 3000000 >trajectory; truncate -s 10G trajectory", cwd=back)
    inode = (back / "trajectory").stat().st_ino
    alice.job(target, f"(yes || true) | dd of=trajectory bs=1M count=1 iflag=fullblock conv=notrunc {change}; "
                      f"sleep 0.3; exit {status}", status=status)
    moved = storage.counters()
    assert moved["bytes_read"] + moved["bytes_written"] < 6 * MIB
    with open(back / "trajectory", "rb") as file:
        assert os.fstat(file.fileno()).st_ino == inode
        assert file.seek(0, os.SEEK_END) == 10 * GIB + (0 if status else growth)
        changed = os.pread(file.fileno(), MIB, 10 * GIB if growth else 5000 * MIB)
    assert changed == b"y\n" * (MIB // 2) if status == 0 else not any(changed)
    assert_clean(back)


def test_holes_stay_holes_and_written_zeros_stay_data(alice, target):
    script = """
        head -c 8M /dev/urandom >f; truncate -s 10G f; head -c 1M /dev/zero >>f; truncate -s 11G f
        sync f; sleep 0.3; fallocate --punch-hole -o 2M -l 4M f; cp --sparse=auto f copy"""
    alice.job(target, script, "--scratch-limit", "4M")
    with open(target / "f", "rb") as file:
        assert data_extents(file.fileno()) == [(0, 2 * MIB), (6 * MIB, 8 * MIB), (10 * GIB, 10 * GIB + MIB)]
    assert (target / "f").stat().st_size == (target / "copy").stat().st_size == 11 * GIB
    assert (target / "copy").stat().st_blocks * 512 < 6 * MIB
    alice.run("cmp", "-n", "9M", target / "f", target / "copy")


def test_recent_output_is_reread_without_the_target(alice, out):
    storage, target, _ = out()
    done = alice.job(target, write_and_check(24 * MIB, "sleep 0.5; dd if=big iflag=nocache count=0; cksum <big"))
    assert len(set(done.stdout.splitlines())) == 1
    assert storage.counters()["bytes_read"] < MIB


def resident_below(size):
    """A command that waits until the view's page cache holds less than this of `input`."""
    return f"until [ $(fincore --bytes --noheadings --output RES input) -lt {size} ]; do sleep 0.05; done"


def test_the_view_keeps_no_copy_of_a_large_input(anyone, workdir):
    require("fincore")
    target = anyone.mkdir(workdir / "inputs")
    anyone.sh(f"({STREAM} 64M || true) >input", cwd=target)
    read = "exec 3<input; head -c 48M <&3 | cksum"
    done = anyone.job(target, f"{read}; {resident_below(12 * MIB)}; cksum <&3; exec 3<&-; {resident_below(MIB)}")
    assert done.stdout == anyone.sh(f"{read}; cksum <&3", cwd=target).stdout


def test_dropping_pages_does_not_count_as_seeing_a_new_version(alice, target):
    alice.sh("head -c 24M /dev/zero >input", cwd=target)
    job = start_paused(alice, target, "exec 3<input; cksum <&3; cksum input; sleep 0.3",
                       "exec 3<&-; sleep 0.3; echo mine >input")
    alice.sh("echo theirs >>input", cwd=target)
    job.proceed().wait(status=75)


def test_reading_ahead_stops_when_the_job_does(alice, out):
    storage, target, back = out()
    alice.sh("head -c 64M /dev/urandom >input", cwd=back)
    alice.job(target, "exec 3<input; head -c 16M <&3 >/dev/null; sleep 0.5")
    assert 16 * MIB <= storage.counters()["bytes_read"] < 32 * MIB


def test_a_large_file_on_a_fast_target_can_be_reread_and_rewritten(alice, target, workdir):
    script = write_and_check(160 * MIB, "dd if=big of=big bs=1M skip=3 seek=150 count=20 conv=notrunc,fsync; "
                                        "dd if=big iflag=nocache count=0; cksum <big")
    direct = alice.mkdir(workdir / "direct")
    assert alice.job(target, script).stdout == alice.sh(script, cwd=direct).stdout
    alice.run("cmp", target / "big", direct / "big")


def test_status_and_show_account_for_scratch(alice, out):
    _, target, _ = out(mbps=10)
    job = alice.start_job(target, "head -c 24M /dev/zero >big", "--scratch-limit", "4M", "--json")
    wait_until(lambda: any(row["statistics"] and row["statistics"]["drain_seconds"] for row in listed(alice, target)))
    receipt = job.wait().json()
    figures = receipt["statistics"]
    assert figures["peak_scratch_bytes"] <= 4 * MIB and 20 * MIB <= figures["reclaimed_bytes"] <= 24 * MIB
    assert figures["stalled_seconds"] > 0
    assert re.search(r"MB at the peak, .* MB reclaimed, writers stalled for", alice.canny("show", receipt["id"]).stdout)


def test_a_late_write_error_is_never_followed_by_success(alice, out):
    _, target, back = out(quota_mb=1)
    done = alice.job(target, "head -c 3M /dev/urandom >result", status=74)
    assert "result" in done.stderr and "quota" in done.stderr
    assert not (back / "result").exists()


@pytest.mark.long
@pytest.mark.parametrize("count", [1, 100_000])
def test_four_gib_pass_through_128_mib_in_little_memory(alice, target, small_disk, count):
    script = many_files(count, 4 * GIB // count) if count > 1 else "head -c 4G /dev/urandom | tee big | sha1sum"
    done = alice.run("time", "-f", "%M", "canny", "run", "--scratch", small_disk("ext4", 128 * MIB), "--",
                     "bash", "-ec", script, cwd=target, timeout=1800)
    print(f"{count:,} files: {int(done.stderr.split()[-1]) * 1024 / 1e6:.0f} MB resident")
    assert int(done.stderr.split()[-1]) * 1024 < 200e6
    alice.run("sha1sum", "--check", "--quiet", stdin=done.stdout.replace("-", "big"), cwd=target, timeout=600)
