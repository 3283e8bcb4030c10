"""The surroundings do what the other tests rely on."""
import errno
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from rig.trees import differences
from support import MIB, PROJECT_GID, snapshot, wait_until


def test_slowfs_reports_a_full_quota_only_at_close(slowfs):
    storage = slowfs(rtt_us=0, quota_mb=1)
    fd = os.open(storage.mnt / "f", os.O_CREAT | os.O_WRONLY)
    assert os.write(fd, bytes(2 * MIB)) == 2 * MIB
    with pytest.raises(OSError) as failure:
        os.close(fd)
    assert failure.value.errno == errno.EDQUOT
    storage.lift_quota()
    (storage.mnt / "f").write_bytes(bytes(2 * MIB))
    assert (storage.back / "f").stat().st_size == 2 * MIB
    assert storage.counters()["bytes_written"] == 4 * MIB


def test_slowfs_tells_its_users_apart(slowfs, root, alice, bob, carol):
    storage = slowfs(rtt_us=0, root_squash=True)
    alice.sh("mkdir d; chgrp project d; chmod 2775 d", cwd=storage.mnt)
    bob.sh("touch d/f", cwd=storage.mnt)
    for outsider in (carol, root):
        assert "Permission denied" in outsider.sh("touch d/g", cwd=storage.mnt, status=1).stderr
    made = (storage.back / "d/f").stat()
    assert (made.st_uid, made.st_gid) == (bob.uid, PROJECT_GID)


def test_slowfs_can_refuse_links_and_locks(slowfs, alice):
    storage = slowfs(rtt_us=0, refuse_links=True, refuse_locks=True)
    alice.sh("touch f; if ln f g || flock f true; then exit 1; fi", cwd=storage.mnt)


def test_slowfs_has_a_quota_on_creates(slowfs, alice):
    storage = slowfs(rtt_us=0, quota_files=5)
    creates = ["touch f{0}", "mkdir d{0}", "ln -s f s{0}", "mkfifo p{0}", "ln f1 l{0}"]
    alice.sh("; ".join(creates).format(1), cwd=storage.mnt)
    for create in creates:
        assert "Disk quota exceeded" in alice.sh(create.format(2), cwd=storage.mnt, status=1).stderr
    alice.sh("echo more >>f1; mv d1 moved; rm s1", cwd=storage.mnt)
    storage.lift_quota()
    alice.sh("; ".join(creates).format(2), cwd=storage.mnt)


def test_slowfs_can_fail_like_a_soft_mount(slowfs, alice):
    storage = slowfs(rtt_us=0)
    alice.sh("echo old >f", cwd=storage.mnt)
    storage.fail()
    for command in (["cat", "f"], ["ls", "."], ["mkdir", "d"], ["rm", "f"], ["stat", "-f", "."]):
        failed = alice.run(*command[:-1], storage.mnt / command[-1], status=None)
        assert failed.status != 0 and "Input/output error" in failed.stderr
    storage.resume()
    assert alice.sh("ls; cat f", cwd=storage.mnt).stdout == "f\nold\n"


def start_hanging(user, storage, name):
    process = user.start("mkdir", storage.mnt / name)
    wait_until(lambda: Path(f"/proc/{process.pid}/stat").read_text().split()[1:3] == ["(mkdir)", "S"])
    time.sleep(0.5)
    return process


def test_slowfs_can_hang_like_a_hard_mount(slowfs, alice):
    storage = slowfs(rtt_us=0)
    storage.hang()
    waiting = start_hanging(alice, storage, "d")
    assert waiting.popen.poll() is None and os.listdir(storage.back) == []
    storage.resume()
    waiting.wait()
    assert os.listdir(storage.back) == ["d"]


def test_a_caller_of_a_hanging_slowfs_outlives_sigkill_but_not_the_mount(slowfs, alice):
    storage = slowfs(rtt_us=0)
    storage.hang()
    killed = start_hanging(alice, storage, "d")
    killed.send_signal(signal.SIGKILL)
    time.sleep(0.5)
    assert killed.popen.poll() is None
    storage.stop()
    killed.wait(-signal.SIGKILL)


@pytest.fixture
def stale(slowfs, alice):
    """Runs a script in d on a client that has cached d from before another client changed everything in it."""
    other = slowfs(rtt_us=0)
    storage = slowfs(rtt_us=0, back=other.back, stale_s=60)
    alice.sh("mkdir d; cd d; echo old | tee edited replaced removed", cwd=other.mnt)
    alice.sh("stat edited replaced removed; [ ! -e added ]", cwd=storage.mnt / "d")
    alice.sh("echo longer >edited; echo another >new; mv new replaced; rm removed; touch added", cwd=other.mnt / "d")
    sizes = "sizes() { for name; do stat -c %s $name 2>/dev/null || echo none; done; }"
    return lambda script: alice.sh(f"{sizes}; {script}", cwd=storage.mnt / "d").stdout.split()


def test_a_stale_client_answers_from_its_cache(stale):
    assert stale("sizes edited replaced removed added") == ["4", "4", "4", "none"]


def test_an_open_revalidates_only_its_file(stale):
    assert stale("cat edited; sizes edited replaced") == ["longer", "7", "4"]
    assert stale("cat replaced; cat removed || sizes replaced removed added") == ["another", "8", "none", "none"]


def test_a_forced_stat_revalidates_only_its_file(stale):
    assert stale("stat --cached=never -c %s edited; sizes edited replaced") == ["7", "7", "4"]
    assert stale("stat --cached=never -c %s replaced removed || sizes added") == ["8", "none"]


@pytest.mark.parametrize("revalidate", [": <.", "stat --cached=never . >/dev/null", "touch mine"])
def test_a_changed_directory_loses_its_names_but_an_edited_file_stays_stale(stale, revalidate):
    assert stale(f"{revalidate}; sizes edited replaced removed added") == ["4", "8", "none", "0"]


def test_a_stale_client_sees_its_own_changes(stale):
    assert stale("echo more >>edited; sizes edited; : >edited; sizes edited") == ["12", "0"]
    assert stale("sizes a/f b/f; mkdir a; echo 1 >a/f; sizes a/f; mv a b; sizes a/f b/f") == [
        "none", "none", "2", "none", "2"]
    assert stale("ln b/f g; stat -c %h b/f; rm g; stat -c %h b/f; sizes g") == ["2", "1", "none"]


def test_stale_answers_expire(slowfs):
    storage = slowfs(rtt_us=0, stale_s=1)
    assert not (storage.mnt / "f").exists()
    (storage.back / "f").touch()
    wait_until((storage.mnt / "f").exists)


def test_gluster_has_two_clients(gluster, alice):
    first, second = gluster
    alice.sh("echo hello >f", cwd=first)
    assert (second / "f").read_text() == "hello\n"
    assert first.stat().st_dev != second.stat().st_dev


def test_slurm_nodes_see_later_mounts_and_have_their_own_scratch(slurm, slowfs, alice, assert_clean):
    storage = slowfs(rtt_us=0)
    script = f"touch {slurm.scratch}/$SLURMD_NODENAME; ls {slurm.scratch} >$SLURMD_NODENAME; rm {slurm.scratch}/n?"
    alice.on(slurm).run("srun", "-N2", "sh", "-c", script, cwd=storage.mnt)
    assert [(storage.back / node).read_text() for node in ("n1", "n2")] == ["n1\n", "n2\n"]
    assert_clean()


@pytest.mark.parametrize("kind", ["tmpfs", "ext4", "xfs", "btrfs"])
def test_a_small_disk_has_the_room_asked_for(small_disk, kind):
    assert shutil.disk_usage(small_disk(kind, 32 * MIB)).free == pytest.approx(32 * MIB, rel=0.1)


@pytest.mark.parametrize("change", [
    "printf y | dd of=f conv=notrunc", "chmod 600 f", "chgrp project f", "setfattr -n user.a -v 1 f",
    "fallocate -d f", "cp g h; mv h g", "ln -sf g s", "touch new", "truncate -s +1 f"])
def test_a_snapshot_notices(alice, target, change):
    alice.sh("printf x >f; head -c 20000 /dev/zero >>f; ln f g; ln -s f s", cwd=target)
    before = snapshot(target)
    assert not differences(snapshot(target), before)
    alice.sh(change, cwd=target)
    assert differences(snapshot(target), before)
