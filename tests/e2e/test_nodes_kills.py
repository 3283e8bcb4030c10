"""A node or the coordinator is killed in each phase, or cannot save its output."""
import contextlib
import os
import time

import pytest

from rig.trees import differences
from support import litter, names, snapshot, wait_until
from support.nodes import MODES, erase_node_scratch, first_tasks, flags, kill
from support.transactions import listed

OLD_TREE = "mkdir keep; for n in 0 1; do echo old | tee replaced.$n appended.$n >removed.$n; done"
NEW_FILES = "mkdir -p keep new; for f in a b c d keep/a new/a new/b; do seq 5000 >$f.$n; done"
CHANGES = "echo new >replaced.$n; echo more >>appended.$n; rm removed.$n"

# What the target shows once each phase has begun. `running` is while the tasks wait, with their files written.
PHASES = {"running": None, "finishing": None, "merging": "marks/1,1,2,", "ready": "ready@", "attaching": "attaching@",
          "done": "done@"}


def shows(back, sign):
    """True as well once it is all over, since a busy machine may miss a phase."""
    with contextlib.suppress(FileNotFoundError):
        hidden = [entry.path for entry in os.scandir(back) if entry.name.startswith(".canny-") and entry.is_dir()]
        directories = [directory for top in hidden for directory in (top, f"{top}/1/marks") if os.path.isdir(directory)]
        return not hidden or any(sign in f"{directory}/{name}" or name.startswith("done@")
                                 for directory in directories for name in os.listdir(directory))


@MODES
@pytest.mark.parametrize("victim, phase", [("n2", "running"), ("n2", "finishing"), *(("script", p) for p in PHASES)])
def test_recovery_leaves_the_old_tree_or_the_new(login, slurm, alice, slowfs, workdir, mode, victim, phase):
    storage = slowfs(rtt_us=3000)
    plain, back = alice.mkdir(workdir / "plain"), alice.mkdir(storage.back / "out")
    target = storage.mnt / "out"
    work = NEW_FILES if mode == "shared" else f"{NEW_FILES}; {CHANGES}"
    for directory in (plain, back) if mode == "per-node" else ():
        alice.sh(OLD_TREE, cwd=directory)
    alice.sh(f"for n in 0 1; do {work}; done", cwd=plain)
    old, new = snapshot(back), snapshot(plain)

    job = login.sbatch(*flags(slurm, target, mode), "--canny-node-timeout=4s", script=f"""
        cd {target}; srun bash -ec 'n=$SLURM_PROCID; {work}; touch {workdir}/wrote.$n
                                    until [ -e {workdir}/go ]; do sleep 0.01; done; rm {workdir}/wrote.$n'""")
    wait_until(lambda: len(list(workdir.glob("wrote.*"))) == 2, 60, "both tasks")
    pid = first_tasks(target)[victim]
    if phase == "running":
        wait_until(lambda: mode == "shared" or litter(back / "keep"), what="a slot outside the root")
    else:
        (workdir / "go").touch()
        deadline = time.monotonic() + 60
        while not (shows(back, PHASES[phase]) if PHASES[phase] else not (workdir / "wrote.1").exists()):
            assert time.monotonic() < deadline
            time.sleep(0.001)
    kill(pid)
    state = login.ending(job)
    erase_node_scratch(slurm)

    login.canny("recover", target)
    for row in listed(login.user, target):
        assert row["state"] == "held"
        assert not differences({path: entry for path, entry in snapshot(back).items() if b".canny-" not in path}, old)
        login.canny("commit", row["id"], "-t", target)
    tree = snapshot(back)
    if phase == "running" or (state != "COMPLETED" and phase not in ("attaching", "done") and tree == old):
        assert state == "FAILED" and not differences(tree, old), login.log(job)
    else:
        assert not differences(tree, new), login.log(job)


@MODES
@pytest.mark.parametrize("victim", ["n1", "n2"])
def test_no_task_of_an_srun_waits_for_ever_on_a_dead_node(login, slurm, target, workdir, mode, victim):
    step = login.user.start("srun", *flags(slurm, target, mode), "--canny-node-timeout=2s", "bash", "-ec",
                            "mkdir -p d; touch d/$SLURM_PROCID ../wrote.$SLURM_PROCID; sleep 300")
    wait_until(lambda: len(list(workdir.glob("wrote.*"))) == 2, 60, "both tasks")
    kill(first_tasks(target)[victim])
    assert step.wait(None, timeout=60).status != 0
    assert ("first node is gone" if victim == "n1" else "node n2 was lost") in step.stderr, step
    erase_node_scratch(slurm)
    login.canny("recover", target)
    assert names(target) == []


def test_a_node_that_cannot_ship_fails_the_job_and_is_left_out_of_what_is_held(login, slurm, alice, slowfs):
    storage = slowfs(rtt_us=200, quota_mb=1)
    back = alice.mkdir(storage.back / "out")
    job = login.sbatch(*flags(slurm, storage.mnt / "out", "per-node"), "--canny-on-failure=commit", script="""
        cd $CANNY_OUT; mkdir d; echo early >d/early
        srun -N1 -n1 -w n2 sh -c 'head -c 4M /dev/urandom >d/large' || true
        touch $HOME/failed; until [ -e $HOME/lifted ]; do sleep 0.02; done""")
    wait_until((alice.home / "failed").exists, 90, "the step to fail")
    storage.lift_quota()
    (alice.home / "lifted").touch()
    assert (login.ending(job), login.record(job)["ExitCode"]) == ("FAILED", "74:0")
    assert "node n2 could not save its output" in login.log(job) and not (back / "d").exists()
    login.canny("commit", job)
    assert names(back) == ["d", "d/early"]
