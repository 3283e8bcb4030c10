"""Output that the target cannot take before Slurm's SIGKILL stays committable.

Slurm looks at time limits only twice a minute, and KillWait is 30 s. So the short tests tell canny earlier times.
"""
import shutil

import pytest

from support import names, wait_until
from support.transactions import listed, visible

REQUEUE = "{ sleep 300 & scontrol requeuehold $SLURM_JOB_ID; wait; }"


def write(path, megabytes):
    return f"head -c {megabytes}M /dev/urandom | tee ../copy >{path}"


def await_stalled(login, job, target):
    wait_until(lambda: login.record(job)["JobState"] == "PENDING" and login.record(job)["Restarts"] == "1", 90)
    [row] = listed(login.user, target)
    assert row["state"] == "stalled", login.log(job)
    return row


@pytest.fixture
def times(fake_scontrol):
    """Returns the variables with which canny sees this KillWait, and a limit that is always so many seconds away."""
    return lambda kill_wait, time_left=3600: fake_scontrol(f"""
        'show config') real "$@" | sed 's/^KillWait .*/KillWait = {kill_wait} sec/' ;;
        'show job'*) real "$@" | sed "s/ EndTime=[^ ]*/ EndTime=$(($(date +%s) + {time_left}))/" ;;""")


@pytest.mark.parametrize("flags", ["--canny-on-interrupt=commit", "--canny-capture=local --canny-rescue=../rescue"])
def test_a_backlog_is_saved_before_the_kill(login, times, slowfs, target, workdir, scratch, flags):
    """The requeue comes without warning. The first target is fast, so its output is complete."""
    storage = slowfs(mbps=0.5)
    out = login.user.mkdir(storage.mnt / "out")
    job = login.sbatch("-Jsim", "--canny-txn", f"--canny-target={out}", *flags.split(), env=times(kill_wait=6),
                       script=f"echo x >small; {write(out / 'large', 30)}; {REQUEUE}")
    assert await_stalled(login, job, out)["reason"].startswith("the job was requeued")
    assert "slowing" not in login.log(job) and visible(target) == visible(out) == []
    if "rescue" in flags:
        for left in scratch.iterdir():
            shutil.rmtree(left)
    storage.lift_bandwidth()
    again = login.sbatch("-Jsim", "--canny-txn", f"--canny-target={out}", "--canny-continue", script="test -e small")
    assert login.ending(again) == "COMPLETED", login.log(again)
    assert names(target) == ["small"] and (out / "large").read_bytes() == (workdir / "copy").read_bytes()


def test_output_is_saved_although_the_last_writes_wait_for_scratch(login, times, slowfs):
    storage = slowfs(mbps=0.2)
    out = login.user.mkdir(storage.mnt / "out")
    job = login.sbatch(f"--canny-txn={out}", "--canny-scratch-limit=16M", env=times(kill_wait=2),
                       script=f"trap '' TERM; echo x >{out}/early; cat /dev/zero >{out}/large; :")
    wait_until(lambda: storage.counters()["bytes_written"] > 300_000)
    login.run("scontrol", "requeuehold", job)
    reason = await_stalled(login, job, out)["reason"]
    assert reason.startswith("the job was requeued") and "may be missing" in reason
    storage.lift_bandwidth()
    login.canny("commit", job)
    assert names(out) == ["early", "large"]


def test_a_commit_that_slurm_interrupts_is_saved(login, times, slowfs, workdir):
    storage = slowfs(mbps=0.5)
    out = login.user.mkdir(storage.mnt / "out")
    job = login.sbatch(f"--canny-txn={out}", env=times(kill_wait=2), script=write(out / "large", 30))
    wait_until(lambda: (workdir / "copy").exists() and (workdir / "copy").stat().st_size == 30 << 20)
    wait_until(lambda: "job-keeper" not in login.run("ps", "-eo", "comm").stdout)
    login.run("scontrol", "requeuehold", job)
    await_stalled(login, job, out)
    storage.lift_bandwidth()
    login.canny("commit", job)
    assert (out / "large").read_bytes() == (workdir / "copy").read_bytes()


@pytest.mark.parametrize("settings, work, counter, count", [
    ({"mbps": 1}, "head -c 200M /dev/zero >large", "bytes_written", 2 << 20),
    ({"rtt_us": 20000}, "mkdir d; seq 2000 | split -l1 -a3 - d/", "files_created", 100)], ids=["bytes", "files"])
def test_writes_wait_near_the_limit(login, times, slowfs, workdir, settings, work, counter, count):
    storage = slowfs(**settings)
    out = login.user.mkdir(storage.mnt / "out")
    job = login.sbatch("--canny-txn", env=times(kill_wait=8, time_left=0), cwd=out,
                       script=f"touch {workdir}/ready-$SLURM_JOB_ID; {work}; touch {workdir}/written")
    login.await_ready(job)
    wait_until(lambda: "slowing the job's writes" in login.log(job) and storage.counters()[counter] > count, 60)
    assert not (workdir / "written").exists()
    storage.lift_bandwidth()
    login.run("scancel", job)
    assert login.ending(job) == "CANCELLED"


def test_a_job_with_local_capture_is_stopped_in_time_to_save_its_backlog(login, times, slowfs, workdir):
    """Saving 200 MB is expected to take 4 s. The step gets its SIGTERM although Slurm is not ending the job."""
    storage = slowfs(mbps=0.5)
    out = login.user.mkdir(storage.mnt / "out")
    step = "trap 'touch saved; exit' TERM; head -c 200M /dev/zero >large; while :; do sleep 0.05 || :; done"
    job = login.sbatch("--canny-txn", "--canny-capture=local", env=times(kill_wait=12, time_left=0), cwd=out,
                       script=f'touch {workdir}/ready-$SLURM_JOB_ID; srun bash -c "{step}"; touch never')
    login.await_ready(job)
    wait_until(lambda: "stopping the job before its time limit" in login.log(job), 60)
    storage.lift_bandwidth()
    wait_until(lambda: "time limit reached" in login.log(job), 60)
    login.canny("commit", job)
    assert names(out) == ["large", "saved"]


@pytest.mark.long
def test_real_time_limits_and_preemptions_leave_committable_output(login, slowfs, workdir):
    """Each job writes much faster than its target. The limit is lowered after canny has started."""
    shorten = "scontrol update JobId=$SLURM_JOB_ID EndTime=now+40; "
    large = "for i in $(seq 300); do head -c 1M /dev/zero; sleep 0.02; done >large$SLURM_PROCID; sleep 300"
    small = "mkdir d; seq 8000 | split -l1 -a4 - d/; sleep 300"
    ways = {
        "bytes": ("held", "--canny-txn", shorten + large),
        "files": ("held", "--canny-txn", shorten + small),
        "nodes": ("held", "--canny-txn -N2 --canny-capture=per-node", f"{shorten} srun bash -c '{large}'"),
        "no-exec": ("held stalled", "", f"{shorten} canny run -- bash -c '{large}' || :; sleep 300"),
        "local": ("stalled", "--canny-txn --canny-capture=local", shorten + large),
        "requeued-files": ("stalled", "--canny-txn", small.replace("sleep 300", REQUEUE)),
        "requeued-full": ("stalled", "--canny-txn --canny-scratch-limit=100M",
                          f"trap '' TERM; (sleep 5; {REQUEUE}) & {large}"),
    }
    storages = {name: slowfs(mbps=2, rtt_us=10000) for name in ways}
    outs = {name: login.user.mkdir(storage.mnt / "out") for name, storage in storages.items()}
    jobs = {name: login.sbatch("-t60", *flags.split(), script=script, cwd=outs[name])
            for name, (_, flags, script) in ways.items()}
    for name, job in jobs.items():
        if name.startswith("requeued"):
            await_stalled(login, job, outs[name])
        else:
            assert login.ending(job, timeout=150) == "TIMEOUT", name
    for name, job in jobs.items():
        [row] = listed(login.user, outs[name])
        assert row["state"] in ways[name][0].split(), login.log(job)
        storages[name].lift_bandwidth()
    commits = [login.user.start("canny", "commit", job) for job in jobs.values()]
    for commit in commits:
        commit.wait(timeout=600)
    assert all(visible(out) for out in outs.values())
