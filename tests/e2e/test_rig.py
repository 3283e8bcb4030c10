"""The surroundings do what the other tests rely on."""
import errno
import os
import shutil

import pytest

from rig.trees import differences
from support import MIB, PROJECT_GID, snapshot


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
