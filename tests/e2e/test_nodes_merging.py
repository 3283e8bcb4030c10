"""Per-node capture on a target that is not empty: what merges, and what is a conflict."""
import random
import shlex

import pytest

from support import assert_same_tree, names, snapshot
from support.nodes import flags, node_scratch
from support.transactions import listed

OLD_TREE = "mkdir -p a/b c; for f in f g a/f a/b/f c/g; do seq 3000 | sed s,^,$f, >$f; done; ln g a/g"
OPERATIONS = ["mkdir {d}", "mkdir -p {d}", "echo {n} >{f}", "seq {n} >{f}", "echo {n} >>{f}", "echo {n} >>{f}",
              "echo {n} | dd of={f} bs=1 seek={n} conv=notrunc status=none", "truncate -s {n} {f}", "rm {f}",
              "rm -r {d}", "mv -T {f} {g}", "mv -T {d} {e}", "ln -T {f} {g}", "ln -sT {n} {d}/link", "chmod 640 {f}",
              "chmod 750 {d}"]
DESCRIBE = "find . -printf '%p %y %m\\n' -type f -printf '%p %n\\n' -exec cksum {} + | sort"


def random_work(chance):
    def directory():
        return "/".join(chance.choices("abc", k=chance.choice([1, 1, 2])))

    def file():
        return chance.choice(["", directory() + "/"]) + chance.choice("fgh")
    commands = [chance.choice(OPERATIONS).format(d=directory(), e=directory(), f=file(), g=file(),
                                                 n=chance.randrange(9000)) for _ in range(25)]
    return "".join(f"{{ {command}; }} 2>/dev/null; echo {shlex.quote(command)} $?\n" for command in commands) + DESCRIBE


@pytest.mark.seeds(3)
def test_the_script_and_the_nodes_take_turns_as_in_a_plain_directory(login, slurm, alice, target, workdir, seed):
    chance = random.Random(seed)
    plain = alice.mkdir(workdir / "plain")
    turns = [(launcher, f"bash -c {shlex.quote(random_work(chance))}")
             for launcher in ("", "srun -N1 -n1 -w n2", "srun -N1 -n1 -w n1", "", "srun -N1 -n1 -w n2", "")]
    for directory in (plain, target):
        alice.sh(OLD_TREE, cwd=directory)
    expected = alice.sh("\n".join(work for _, work in turns), cwd=plain).stdout
    job = login.sbatch(*flags(slurm, target, "per-node"), "--canny-quiet", script="\n".join(map(" ".join, turns)))
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert login.log(job).splitlines() == expected.splitlines()
    assert_same_tree(target, plain, ignore=["holes"])


def test_nodes_that_share_only_directories_merge(login, slurm, alice, target, workdir, assert_clean):
    """Enough files go into one directory for each node to spread them over hidden ones."""
    work = """rm -f g; mkdir -p new/deep many; echo $RANK >new/deep/$RANK; ln f link.$RANK
              for d in c many; do seq 200 | sed "s,^,$d/$RANK.," | xargs touch; done
              if [ $RANK = 0 ]; then mv a moved; else echo more >>c/g; chmod 700 new; fi"""
    plain = alice.mkdir(workdir / "plain")
    for directory in (plain, target):
        alice.sh(OLD_TREE, cwd=directory)
    alice.sh(f"for RANK in 0 1; do {work}; done", cwd=plain)
    login.srun(*flags(slurm, target, "per-node"), script=f"RANK=$SLURM_PROCID; {work}")
    assert_same_tree(target, plain)
    assert node_scratch(slurm) == []
    assert_clean(target)


@pytest.mark.parametrize("launch", ["srun", "sbatch"])
def test_two_nodes_changing_one_file_is_a_conflict_that_loses_neither(login, slurm, alice, target, launch):
    alice.sh("echo old | tee replaced appended >removed", cwd=target)
    before = snapshot(target)
    work = """for f in new replaced; do echo $SLURMD_NODENAME >$f; done; echo $SLURMD_NODENAME >>appended
              if [ $SLURM_PROCID = 0 ]; then rm removed; else echo n2 >removed; fi"""
    if launch == "srun":
        log = login.srun(*flags(slurm, target, "per-node"), script=work, status=75).stderr
    else:
        job = login.sbatch(*flags(slurm, target, "per-node"), script=f"srun bash -ec '{work}'")
        assert (login.ending(job), login.record(job)["ExitCode"]) == ("FAILED", "75:0")
        log = login.log(job)
    assert all(f"conflict: {name} " in log for name in ("new", "replaced", "appended", "removed")), log
    assert_same_tree({path: entry for path, entry in snapshot(target).items() if b".canny-" not in path}, before)
    [held] = listed(login.user, target)
    login.canny("commit", held["id"])
    assert {name: (target / name).read_text() for name in names(target)} == {
        "new": "n1\n", "replaced": "n1\n", "appended": "old\nn1\n", "appended.conflict-n2": "\0\0\0\0n2\n",
        **{f"{name}.conflict-n2": "n2\n" for name in ("new", "replaced", "removed")}}


def test_a_step_sees_an_edit_under_a_name_that_the_script_never_looked_at(login, slurm, alice, target):
    alice.sh("mkdir d; echo old >f; ln f d/twin", cwd=target)
    job = login.sbatch(*flags(slurm, target, "per-node"), script="""
        echo script >>f; rm f; srun -N1 -n1 -w n2 sh -ec 'echo step >>d/twin; cp d/twin copy'""")
    assert login.ending(job) == "COMPLETED", login.log(job)
    assert names(target) == ["copy", "d", "d/twin"]
    assert (target / "copy").read_text() == (target / "d/twin").read_text() == "old\nscript\nstep\n"


def test_a_checkpoint_between_steps_outlives_a_later_failure(login, slurm, target):
    job = login.sbatch(*flags(slurm, target, "per-node"), script="""
        srun bash -c 'echo kept >$SLURM_PROCID'; canny checkpoint
        srun bash -c 'echo lost >>$SLURM_PROCID; touch new.$SLURM_PROCID'; exit 5""")
    assert (login.ending(job), login.record(job)["ExitCode"]) == ("FAILED", "5:0"), login.log(job)
    assert {name: (target / name).read_text() for name in names(target)} == {"0": "kept\n", "1": "kept\n"}
