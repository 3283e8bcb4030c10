"""Compares a run under canny with a plain one, and shrinks the operations where they differ."""
import ast
import itertools
import json
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from rig.trees import differences, snapshot

from .perform import RECENT_NS

ORIGINAL_NS = 10**18
SHRINK_SECONDS = 45
OBSERVATIONS = {"stat", "read", "read_sparsely", "list", "readlink", "same_inode", "access", "xattrs", "flock",
                "lock_range"}

ORDINARY_TREE = """
    mkdir -p a/b/c b/empty d/locked
    seq 1000 >a/a; seq 50 >a/b/e; seq 9 >a/b/c/d; : >b/a; seq 200000 >c; seq 70 >d/locked/e
    seq 3000 >e; ln e b/e; ln -s b a/d; ln -s nowhere d/a
    seq 2000 >d/b; truncate -s 300K d/b; seq 10 >>d/b
    chmod 444 a/b/e; chmod 555 d/locked
"""
LARGE_FILES = "seq 500000 >old; seq 100000 >linked; ln linked link; : >empty"
# Only a patch in place can change it.
COLLEAGUES_FILE = "printf 'theirs\\n%.0s' {1..900} >b/d; chown bob:project b/d; chmod 664 b/d"
OLD_XATTRS = "setfattr -n user.a -v old a a/a c"
OLD_TIMES = f"find . -exec touch -h -d @{ORIGINAL_NS // 10**9} {{}} +"


class ThisMachine:
    """What an experiment does as root, on the machine where its user's commands run."""

    snapshot = staticmethod(snapshot)

    def run_as_root(self, script, directory):
        subprocess.run(["bash", "-euc", script], cwd=directory, check=True)


class Experiment:
    """`storage` is a pair of paths of one directory: the one to give to canny, and the one to inspect."""

    def __init__(self, user, workdir, traits, storage=None, flags=(), machine=ThisMachine()):
        self.user, self.workdir, self.traits, self.flags, self.machine = user, workdir, traits, flags, machine
        self.storage = storage or (workdir, workdir)
        # slowfs cannot punch, nor can NFS before 4.2. In a real directory, a read turns allocated space into data.
        self.keeps_holes = storage is None and "local" not in traits
        # No undo covers direct files.
        self.undoes = "--direct" not in flags
        self.numbers = itertools.count()
        sources = shlex.quote(str(Path(__file__).parent))
        machine.run_as_root(f"install -D -m 644 -t model {sources}/*.py", workdir)
        user.env["PYTHONPATH"] = workdir

    def generate(self, seed, count):
        done = self.user.run("python3", "-Sm", "model.generate", seed, count, *self.traits, cwd=self._new_tree())
        return ast.literal_eval(done.stdout)

    def check(self, operations):
        __tracebackhide__ = True
        for outcome in ("commit", "rollback", "undo")[:3 if self.undoes else 2]:
            if problems := self._problems(operations, outcome):
                operations, problems = self._shrink(operations, outcome, problems)
                pytest.fail("\n".join([f"as {self.user.name}, with {' '.join(self.traits)}, ending in a {outcome}:",
                                       *(f"    {operation!a}," for operation in operations), *problems[:10]]), False)

    def _setup(self):
        """Returns the scripts with which the user, and then root, make the tree that the operations start from."""
        is_large = "large" in self.traits
        # In a real directory, the job would see that it owns the copy of that file.
        steps = [COLLEAGUES_FILE] * (not is_large and "local" not in self.traits)
        steps += [OLD_XATTRS] * ("xattrs" in self.traits)
        return LARGE_FILES if is_large else ORDINARY_TREE, "; ".join([*steps, OLD_TIMES])

    def _new_tree(self, parent=None):
        top = self.user.mkdir((parent or self.workdir) / f"tree{next(self.numbers)}")
        by_user, by_root = self._setup()
        self.user.sh(by_user, cwd=top)
        self.machine.run_as_root(by_root, top)
        return top

    def _run_plainly(self, operations):
        top = self._new_tree()
        done = self.user.run("python3", "-Sm", "model.perform", "plain", cwd=top, stdin=ascii(operations))
        return done.stdout.splitlines(), top

    def _undo_problems(self, operations):
        """The commit must leave its usual result beside what it keeps, and the undo must leave the start."""
        model, target = self._run_plainly(operations)[1], self._new_tree(self.storage[1])
        start = self.machine.snapshot(target, times=True, ignore=() if self.keeps_holes else ["holes"])
        path = self.storage[0] / target.name
        done = self._run_job(operations, target, 0, "--keep-old=1h", "--json")
        if done.status != 0:
            return [done.stderr]
        receipt = json.loads(done.stdout.splitlines()[-1])
        if "--hold" in self.flags:
            receipt = self.user.canny("commit", "-t", path, receipt["id"], "--json").json()
        problems = self._tree_problems(target, model, "undo")
        if not problems and receipt["kept_until"]:
            done = self.user.canny("undo", "-t", path, receipt["id"], status=None)
            now = self.machine.snapshot(target, times=True)
            problems = [done.stderr] * bool(done.status) + _differences_from_start(now, start)
        self.machine.run_as_root(shlex.join(["rm", "-rf", str(target), str(model)]), self.workdir)
        return problems and [*problems, done.stderr]

    def _run_job(self, operations, target, status, *flags):
        mode = "plain" if "shared" in self.traits else "local" if "local" in self.traits else "view"
        return self.user.job(self.storage[0] / target.name, f"python3 -Sm model.perform {mode}\nexit {status}",
                             *self.flags, *flags, stdin=ascii(operations), status=None)

    def _problems(self, operations, outcome):
        if outcome == "undo":
            return self._undo_problems(operations)
        expected, model = self._run_plainly(operations)
        if outcome == "rollback":
            last = max((index for index, each in enumerate(operations) if each == ("checkpoint",)), default=0)
            model = self._run_plainly(operations[:last])[1]
        target = self._new_tree(self.storage[1])
        status = 0 if outcome == "commit" else 3
        done = self._run_job(operations, target, status)
        if "--hold" in self.flags and done.status == 0:
            self.user.canny("commit", "-t", self.storage[0] / target.name, done.stdout.split()[-1], status=None)
        results = done.stdout.splitlines()[:len(operations)]
        problems = [f"{operation!a} gave {actual}, not {wanted}" for operation, actual, wanted
                    in itertools.zip_longest(operations, results, expected) if actual != wanted][:1]
        if done.status != status:
            problems.append(f"canny exited with {done.status}")
        problems = problems or self._tree_problems(target, model, outcome)
        self.machine.run_as_root(shlex.join(["rm", "-rf", str(target), str(model)]), self.workdir)
        return problems and [*problems, done.stderr]

    def _tree_problems(self, target, model, outcome):
        actual, expected = (self.machine.snapshot(tree, times=True) for tree in (target, model))
        if outcome == "undo":
            actual = {name: entry for name, entry in actual.items() if b".canny-" not in name}
        for name in actual.keys() & expected.keys():
            ours, theirs = actual[name], expected[name]
            for entry in (ours, theirs):
                entry["mtime"] = min(entry["mtime"], RECENT_NS)
                # A kept old version may be one more link of a file.
                if outcome == "undo" and "links" in entry:
                    entry["links"] = [name for name in entry["links"][1] if b".canny-" not in name]
            # Staging touches directories, so only the times that the job set on them are promised, by a commit.
            if theirs["type"] == "d" and (theirs["mtime"] in (ORIGINAL_NS, RECENT_NS) or outcome == "rollback"):
                del theirs["mtime"]
            # canny may know of more holes than the model, which keeps a block that was zeroed piecemeal.
            if "holes" in theirs and (not self.keeps_holes or _covers(ours.get("holes", []), theirs["holes"])):
                del theirs["holes"]
        return differences(actual, expected)

    def _shrink(self, operations, outcome, problems):
        deadline = time.monotonic() + SHRINK_SECONDS
        # Most of a sequence only reads, and the difference seldom depends on that.
        changes = [each for each in operations if each[0] not in OBSERVATIONS]
        if found := self._problems(changes, outcome):
            operations, problems = changes, found
        step = len(operations)
        while step > 1:
            step = (step + 1) // 2
            for start in reversed(range(0, len(operations), step)):
                if time.monotonic() > deadline:
                    return operations, problems
                fewer = operations[:start] + operations[start + step:]
                if found := self._problems(fewer, outcome):
                    operations, problems = fewer, found
        return operations, problems


def _differences_from_start(now, start):
    for name in now.keys() & start.keys():
        # Only its owner can set a file's time. Bytes that come back may be known as zeros, and become holes.
        if start[name]["owner"] != start[b"."]["owner"]:
            del start[name]["mtime"]
        if _covers(now[name].get("holes", []), start[name].get("holes", [])):
            start[name].pop("holes", None)
    return differences(now, start)


def _covers(ranges, others):
    return all(any(start <= low and high <= end for start, end in ranges) for low, high in others)
