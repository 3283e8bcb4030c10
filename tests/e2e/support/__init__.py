"""What the end-to-end tests share, beside the fixtures of conftest.py."""
from rig.machine import PROJECT, wait_until
from rig.trees import assert_same_tree, litter, names, snapshot

from .commands import PROJECT_GID, Account, Process
from .needs import require

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

__all__ = ["GIB", "KIB", "MIB", "PROJECT", "PROJECT_GID", "Account", "Process", "assert_same_tree", "litter",
           "names", "require", "snapshot", "wait_until"]
