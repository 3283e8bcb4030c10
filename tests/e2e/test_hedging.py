"""Slow drives, as a user meets them. tests/unit/txn/hedging_test.cpp covers the orders in which two copies can end."""
from support import MIB

WRITE_PARTS = "mkdir parts; head -c {}M /dev/urandom | split -b 2M - parts/"


def copy_parts(alice, storage, size):
    alice.sh(WRITE_PARTS.format(size), cwd=alice.home)
    receipt = alice.canny("cp", "--json", alice.home / "parts", storage.mnt).json()
    alice.run("diff", "-r", alice.home / "parts", storage.back / "parts")
    return receipt


def test_a_file_on_a_slow_drive_is_staged_again(alice, slowfs, assert_clean):
    storage = slowfs(rtt_us=500, tail_every=10, tail_mbps=0.2)
    receipt = copy_parts(alice, storage, 24)
    assert receipt["statistics"]["hedges_won"] == 1
    assert storage.counters()["bytes_written"] < 28 * MIB
    assert alice.canny("show", receipt["id"]).stdout.count("(hedged)") >= 1
    assert_clean(storage.back)


def test_nothing_is_staged_again_when_every_drive_is_slow(alice, slowfs):
    storage = slowfs(rtt_us=500, tail_every=1, tail_mbps=1)
    assert copy_parts(alice, storage, 16)["statistics"]["hedges"] == 0
