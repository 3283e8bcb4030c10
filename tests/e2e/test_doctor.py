"""canny doctor, on healthy surroundings and on each kind of broken one."""
import re

import pytest

from rig.machine import build_directory
from support import MIB, names
from support.transactions import hold

HAS_TSAN = "CANNY_SANITIZE:STRING=thread" in (build_directory() / "CMakeCache.txt").read_text()


def examine(user, *words, status=0, **options):
    """The findings by name. Whatever is not ok must say what it costs and what to do."""
    report = user.run(*words, "--json", status=status, **options).json()
    assert (report["status"] == "fail") == (status == 74)
    assert all(check["cost"] and check["fix"] for check in report["checks"] if check["status"] != "ok")
    return {check["check"]: check for check in report["checks"]}


def problems(findings):
    found = {name: check["status"] for name, check in findings.items() if check["status"] != "ok" and name != "plugin"}
    # TSan starts a thread of its own in the probe's child, and a process with threads gets no user namespace.
    if HAS_TSAN and "namespaces" in found and "Invalid argument" in findings["namespaces"]["found"]:
        del found["namespaces"]
    return found


def test_healthy_surroundings_pass_and_are_left_as_they_were(anyone, target, small_disk, assert_clean):
    disk = small_disk("ext4", 1100 * MIB)
    before = names(disk)
    findings = examine(anyone, "canny", "doctor", target / "new/out", "--scratch", disk)
    assert problems(findings) == {} and {"fuse", "namespaces", "scratch-punching", "target-xattrs"} <= set(findings)
    assert re.search(r"(?m)^ok +scratch +/", anyone.canny("doctor", "--scratch", disk, cwd=target).stdout)
    assert names(target) == [] and names(disk) == before
    assert_clean()


def test_a_slow_target_is_measured_and_its_gaps_are_named(alice, slowfs):
    storage = slowfs(rtt_us=20000, refuse_links=True)
    findings = examine(alice, "canny", "doctor", storage.mnt)
    assert problems(findings) == {"target-links": "gap", "target-xattrs": "gap"}
    number, unit = findings["target-round-trip"]["found"].split()[:2]
    assert float(number) * {"ms": 1, "s": 1000}[unit] >= 20
    assert names(storage.back) == []


@pytest.mark.parametrize("kind, gap", [("tmpfs", "scratch"), ("btrfs", "scratch-punching")])
def test_poor_scratch_is_named(alice, target, small_disk, kind, gap):
    findings = examine(alice, "canny", "doctor", target, "--scratch", small_disk(kind, 64 * MIB))
    assert problems(findings) == {gap: "gap", "scratch-space": "gap"}


def test_unwritable_directories_fail(bob, target):
    assert problems(examine(bob, "canny", "doctor", target, status=74)) == {"target": "fail"}
    assert problems(examine(bob, "canny", "doctor", bob.home, "--scratch", target, status=74)) == {"scratch": "fail"}
    text = bob.canny("doctor", "--quiet", target, status=74).stdout
    assert "Permission denied" in text and "fix:" in text and not re.search("(?m)^ok", text)


def test_a_node_without_fuse_fails(root, alice, target):
    findings = examine(root, "unshare", "--mount", "sh", "-ec", """
        mknod -m 600 fuse c 10 229; mount --bind fuse /dev/fuse
        exec setpriv --reuid=alice --regid=alice --init-groups canny doctor "$@" """, "sh", target, status=74)
    assert problems(findings) == {"fuse": "fail"} and "/dev/fuse" in findings["fuse"]["found"]
    assert "without FUSE" in findings["local-capture"]["found"] and "own path" in findings["local-capture"]["found"]


def test_a_node_without_namespaces_is_told_of_side_capture(root, target):
    """The limit is lowered for a user namespace of the test's own, and so not for the machine."""
    findings = examine(root, "unshare", "--map-root-user", "--mount", "sh", "-ec",
                       'echo 0 >/proc/sys/user/max_mnt_namespaces; exec canny doctor "$@"', "sh", root.home)
    assert findings["namespaces"]["status"] == "gap" and "--capture=side" in findings["namespaces"]["fix"]
    assert "$CANNY_OUT" in findings["local-capture"]["found"]


def test_the_plugin_is_looked_for(alice, target, slurm, workdir):
    assert examine(alice.on(slurm), "canny", "doctor", target)["plugin"]["status"] == "ok"
    (workdir / "slurm.conf").write_text("ClusterName=bare\nSlurmctldHost=localhost\nPlugStackConfig=/dev/null\n")
    findings = examine(alice, "canny", "doctor", target, env={"SLURM_CONF": workdir / "slurm.conf"})
    assert findings["plugin"]["status"] == "gap" and "plugstack.conf" in findings["plugin"]["fix"]


def test_a_forgotten_hold_is_pointed_out(alice, target):
    hold(alice, target, "touch f")
    assert problems(examine(alice, "canny", "doctor", target)) == {"target-leftovers": "gap"}
