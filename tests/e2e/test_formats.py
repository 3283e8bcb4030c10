"""What each release stored, opened by this one. tests/formats/make keeps a sample; never remake an old one."""
import lzma
import subprocess
from pathlib import Path

import pytest

from support import PROJECT, assert_same_tree, snapshot
from support.buckets import ON_ONE_SERVER
from support.transactions import listed

SAMPLES = {path.name.removesuffix(".img.xz"): path for path in sorted(PROJECT.glob("tests/formats/*.img.xz"))}


@pytest.fixture(params=SAMPLES)
def kept(request, alice, workdir):
    """The sample, at the path where it was made, and with its records as alice's."""
    point = Path("/run/kept")
    point.mkdir(exist_ok=True)
    (workdir / "image").write_bytes(lzma.decompress(SAMPLES[request.param].read_bytes()))
    subprocess.run(["mount", "-o", "loop", workdir / "image", point], check=True)
    alice.env["XDG_STATE_HOME"] = point / "state"
    yield point
    subprocess.run(["umount", "--lazy", point], check=True)


def test_this_release_has_a_sample(alice):
    assert alice.canny("--version").stdout.split()[1] in SAMPLES


@pytest.mark.parametrize("command, outcome", [("commit", "new"), ("rollback", "old")])
def test_kept_transactions_can_be_ended(alice, kept, command, outcome):
    rows = {Path(row["target"]).name: row for row in listed(alice)}
    # The half-published one's owner was on another node.
    assert {name: row["state"] for name, row in rows.items()} == {
        "held": "held", "half": "unknown", "stalled": "stalled"}
    assert (kept / "half/.canny-lock").is_symlink()
    [rescued] = (kept / "rescue").iterdir()
    flags = {"held": [], "half": ["--force"], "stalled": ["--from", rescued] if command == "commit" else []}
    for name, row in rows.items():
        alice.canny(command, row["id"], *flags[name])
        assert_same_tree(kept / name, snapshot(kept / outcome))


def test_a_kept_receipt_can_be_shown(alice, kept):
    [receipt] = alice.canny("status", "--json").json()["recent"]
    assert (receipt["outcome"], receipt["target"], receipt["host"]) == ("committed", f"{kept}/committed", "node1")
    outputs = {row["path"]: (row["change"], row["bytes"])
               for row in alice.canny("show", receipt["id"], "--json").json()["outputs"]}
    assert outputs["big"] == ("added", 3000000) and outputs[r"odd\n\xff"] == ("added", 1)
    assert outputs["removed"][0] == "removed"


# Release 0.1.0 had none of the following formats.
SINCE_0_2_0 = pytest.mark.parametrize("kept", [release for release in SAMPLES if release != "0.1.0"], indirect=True)


@SINCE_0_2_0
def test_a_kept_commit_can_be_verified_and_undone(alice, kept):
    alice.env["XDG_STATE_HOME"] = kept / "more-state"
    [receipt] = [row for row in alice.canny("status", "--json").json()["recent"] if row["outcome"] == "committed"]
    alice.canny("verify", receipt["id"])
    alice.canny("undo", receipt["id"], "--keep-old=0")
    assert_same_tree(kept / "undoable", snapshot(kept / "old"))


@SINCE_0_2_0
def test_a_kept_transaction_with_two_targets_can_be_committed(alice, kept):
    [row] = listed(alice, kept / "second")
    alice.canny("commit", row["id"], "-t", kept / "second")
    for name in ("first", "second"):
        assert_same_tree(kept / name, snapshot(kept / "new"))


@SINCE_0_2_0
@ON_ONE_SERVER
def test_a_kept_transaction_in_a_bucket_can_be_committed(alice, kept, s3):
    for path in (kept / "bucket").glob(".canny-*/*"):
        s3.write(str(path.relative_to(kept / "bucket")), path.read_bytes())
    [row] = listed(alice, s3.url)
    alice.canny("commit", row["id"], "-t", s3.url)
    assert s3.contents() == {"big": b"y\n" * 3000000, "dir/link.rclonelink": b"small",
                             "dir/small": b"".join(b"%d\n" % n for n in range(1, 1001))}
    alice.canny("verify", row["id"])
