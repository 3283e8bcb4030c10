"""Slurm with the cgroup plugins, job_container/tmpfs and an automounter. These need a kernel of their own."""
import json
import time

import pytest

from rig import nfs
from rig.machine import RIG, wait_until
from support import require
from support.nfs import Nfs

pytestmark = [pytest.mark.deployed, pytest.mark.xdist_group("emulated")]
STATE = nfs.LOCAL / "slurm"


@pytest.fixture(scope="module", params=["v2", "v1"])
def site(request, prefix):
    """A machine of its own for each version of cgroups. tests/rig/slurm-guest describes its Slurm."""
    with nfs.NfsMachine() as machine:
        site = Nfs(machine, "4.2")
        site.version = request.param
        tools = nfs.prepared_files() / "tools/usr/sbin"
        site.root.start(RIG / "slurm-guest", site.version, STATE, env={
            "PLUGSTACK": f"required {prefix}/lib/slurm/spank_canny.so",
            "PATH": f"{site.root.env['PATH']}:{tools}"}).wait_for("ready\n")
        for user in site.root, site.alice:
            user.env["SLURM_CONF"] = STATE / "slurm.conf"
        yield site
        assert site.root.run("sinfo", "--noheader", "--list-reasons").stdout == ""


def submit(site, name, *flags, script, **options):
    """Submits a script that starts in a new directory of this name on NFS. Its log is in the workdir."""
    directory = site.alice.mkdir(site.mnt / name)
    return site.alice.run("sbatch", "--parsable", "-o", site.workdir / f"{name}.log", *flags, cwd=directory,
                          stdin=f"#!/bin/bash\n{script}\n", **options).stdout.strip()


def ending(site, job):
    def state():
        time.sleep(3)
        found, reason = site.root.run("squeue", "--states=all", "-ho%T %r", "-j", job).stdout.split(" ", 1)
        assert "held" not in reason.lower(), site.root.run("tail", "-n30", STATE / "n1/slurmd.log").stdout
        return found not in ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING") and found
    return wait_until(state, 300, f"job {job} to end")


def log(site, name):
    return site.read(site.workdir / f"{name}.log")


def test_a_time_limit_holds_the_output_whatever_the_script_traps(site):
    work = "sh -c 'echo partial >result; sleep 600'"
    ways = {
        "plugin": (["--canny-txn"], f"trap : TERM; {work}"),
        "step": (["--canny-txn"], f"trap '' TERM; srun {work}"),
        "exec": ([], f"exec canny run -- {work}"),
        "no-trap": ([], f"canny run -- {work}; :"),
        "trap": ([], f"trap : TERM; canny run -- {work}; :"),
        "ignore": ([], f"trap '' TERM; canny run -- {work}; :"),
        "exit-trap": ([], f"trap : EXIT; canny run -- {work}; :"),
        "background": ([], f"trap exit TERM; canny run -- {work} & wait"),
    }
    jobs = {name: submit(site, name, "-t2", *flags, script=script) for name, (flags, script) in ways.items()}
    for name, job in jobs.items():
        assert ending(site, job) == "TIMEOUT", log(site, name)
    for name, job in jobs.items():
        assert "canny: time limit reached" in log(site, name), name
        assert "result" not in site.names(site.back / name)
        site.alice.canny("commit", job)
        assert site.read(site.back / name / "result") == "partial\n"


def test_a_program_below_the_script_gets_the_grace_period(site):
    """Slurm signals only the script. The program needs longer than a stray process would get."""
    work = """sh -c 'trap "sleep 8; echo saved >state; exit" TERM; touch $0; while :; do sleep 1; done' """
    ways = {
        "below-script": (["--canny-txn"], "{}; :"),
        "in-step": (["--canny-txn"], "srun {}; :"),
        "below-trap": ([], "trap : TERM; canny run -- {}; :"),
    }
    ready = {name: site.workdir / f"{name}.ready" for name in ways}
    jobs = {name: submit(site, name, *flags, script=script.format(f"{work}{ready[name]}"))
            for name, (flags, script) in ways.items()}
    for name, job in jobs.items():
        site.alice.sh(f"until [ -e {ready[name]} ]; do sleep 1; done", timeout=300)
        site.root.run("scontrol", "requeuehold", job)
    for name, job in jobs.items():
        site.alice.sh(f"until squeue -ho%T -j {job} | grep -q PENDING; do sleep 3; done; scancel {job}", timeout=300)
        assert "canny: the job was requeued" in log(site, name), name
        site.alice.canny("commit", job)
        assert site.read(site.back / name / "state") == "saved\n"


@pytest.mark.parametrize("name, flags, start, end, left", [
    ("oom-plugin", ["--canny-txn"], "exec", "", []),
    ("oom-plain", [], "canny run --", "", []),
    ("oom-ignored", ["--canny-txn"], "", "; true", ["result"])])
def test_a_kill_for_lack_of_memory_is_reported_as_one(site, name, flags, start, end, left):
    job = submit(site, name, "--mem=100M", *flags, script=f"{start} sh -c 'touch result; exec tail /dev/zero'{end}")
    assert ending(site, job) == "OUT_OF_MEMORY"
    assert "the job ran out of memory" in log(site, name)
    assert site.names(site.back / name) == left


@pytest.mark.parametrize("flags, processors",
                         [("-n2 --cpu-bind=cores", 2), ("-c2 --cpu-bind=map_cpu:1", 2), ("-n1", 1)])
def test_canny_uses_the_jobs_processors_and_the_task_keeps_its_binding(site, flags, processors):
    done = site.alice.run("srun", f"--canny-txn={site.workdir}/bound", *flags.split(), "sh", "-c", """
        nproc; [ $SLURM_LOCALID = 0 ] || exit 0
        grep -h Cpus_allowed_list /proc/$(pgrep -P $SLURM_TASK_PID canny-helper)/task/*/status >&2""")
    assert set(done.stdout.split()) == {"1"}
    lists = {line.split()[1] for line in done.stderr.splitlines() if line.startswith("Cpus_allowed_list")}
    assert lists == {"0-1"} if processors == 2 else lists in ({"0"}, {"1"})


def test_a_private_tmp_serves_as_scratch_and_is_shared_with_the_steps(site):
    if site.version != "v2":
        pytest.skip("only this machine's other Slurm has job_container/tmpfs")
    site.root.run("touch", "/tmp/of-the-node")
    for status, state, left in (0, "COMPLETED", ["copy", "result"]), (1, "FAILED", []):
        job = submit(site, f"private{status}", "--canny-txn", "-n2", env={"TMPDIR": "/tmp"}, script=f"""set -e
            [ ! -e /tmp/of-the-node ]; echo x | tee result >/tmp/mine
            srun sh -c 'cmp /tmp/mine result && [ ! -e /tmp/of-the-node ] && cat result >copy'
            echo checked; exit {status}""")
        assert ending(site, job) == state and "checked" in log(site, f"private{status}")
        assert site.names(site.back / f"private{status}") == left


def test_slurms_own_containers(site):
    """The container is crun's, and has only /usr, /proc, /dev and the target."""
    if site.version != "v2":
        pytest.skip("crun needs cgroup v2 without v1 beside it")
    require("crun")
    out, bundle = (site.alice.mkdir(site.workdir / name) for name in ("contained", "bundle"))
    crun, name = f"crun --cgroup-manager=disabled --root={bundle}/state", "%n.%u.%j.%s.%t"
    site.root.run("tee", STATE / "oci.conf", stdin=f"""RunTimeQuery="{crun} state {name}"
        RunTimeKill="{crun} kill -a {name}"
        RunTimeDelete="{crun} delete --force {name}"
        RunTimeRun="{crun} run --bundle %b {name}"
        """)
    site.alice.sh("mkdir -p rootfs/dev; ln -s usr/bin usr/lib usr/lib64 rootfs", cwd=bundle)
    site.alice.run("tee", bundle / "config.json", stdin=json.dumps({
        "ociVersion": "1.0.0", "root": {"path": str(bundle / "rootfs")},
        "process": {"cwd": str(out), "args": ["true"], "env": [], "user": {"uid": 0, "gid": 0}},
        "mounts": [{"destination": path, "source": path, "type": "bind", "options": ["rbind"]}
                   for path in ("/usr", "/proc", "/dev", str(out))],
        "linux": {"namespaces": [{"type": "user"}, {"type": "mount"}],
                  "uidMappings": [{"containerID": 0, "hostID": site.alice.uid, "size": 1}],
                  "gidMappings": [{"containerID": 0, "hostID": site.alice.gid, "size": 1}]}}))
    option = f"--container={bundle}"
    assert "only to an srun in that script" in site.alice.run("srun", "--canny-txn", option, "true", status=1).stderr
    for status, state in (1, "FAILED"), (0, "COMPLETED"):
        job = submit(site, f"crun{status}", f"--canny-txn={out}",
                     script=f"srun {option} sh -c 'touch {out}/{status}-$(id -u)' && exit {status}")
        assert ending(site, job) == state, log(site, f"crun{status}")

    site.root.run("sed", "-i.usual", "s/$/ partitions=p/", STATE / "plugstack.conf")
    try:
        done = site.alice.run("srun", option, "sh", "-c", f"touch {out}/plain-$(id -u); exit 3", cwd=out, status=3)
    finally:
        site.root.run("mv", STATE / "plugstack.conf.usual", STATE / "plugstack.conf")
    assert "running without a transaction" in done.stderr
    assert site.names(out) == ["0-0", "plain-0"]


@pytest.mark.parametrize("capture", ["view", "shared"])
def test_the_automounter_cannot_take_the_target_away_from_a_job(site, capture):
    """Nothing but canny uses the mount. The automounter has unmounted its neighbour by the time the job goes on."""
    name = f"auto-{capture}"
    site.root.sh(f"install -d -m 700 -o alice {name} {name}-idle", cwd=STATE / "exports")
    out, go = f"/auto/{name}/out", site.workdir / f"{name}.go"
    # A job's private namespace does not get the mounts that are made after its start.
    user = site.alice.start("sh", "-c", "echo entered; exec sleep 600", cwd=f"/auto/{name}").wait_for("entered")
    job = submit(site, name, f"--canny-txn={out}", f"--canny-capture={capture}", script=f"""
        touch {out}/early {go}.ready; until [ -e {go} ]; do sleep 1; done; touch {out}/late; exit 3""")
    site.alice.sh(f"until [ -e {go}.ready ]; do sleep 1; done")
    user.send_signal(9)
    for _ in range(2):
        site.root.sh(f"ls /auto/{name}-idle/; while grep -q /auto/{name}-idle /proc/mounts; do sleep 1; done")
    site.alice.sh(f"grep -q '/auto/{name} ' /proc/mounts; touch {go}")
    assert ending(site, job) == "FAILED"
    assert "bypassed" not in log(site, name) and site.names(STATE / "exports" / name) == []
    site.root.sh(f"while grep -q '/auto/{name} ' /proc/mounts; do sleep 1; done")


def test_shared_capture_on_nfs_4_leaves_the_modes_of_a_direct_run(site):
    """The last survey makes each copy accessible with a chmod, and that rewrites its NFSv4 ACL."""
    script = """chmod 0 closed; chmod 200 write-only; chmod 500 narrowed; mkdir new; mv moved new; chmod 555 new
                echo 1 >result; chmod 555 ."""
    job = site.alice.mkdir(site.mnt / "modes")
    direct = site.alice.mkdir(site.mnt / "modes-direct")
    for top in job, direct:
        site.alice.sh("""mkdir untouched narrowed; for f in untouched/f closed write-only moved; do echo 1 >$f; done
                         chmod 555 untouched""", cwd=top)
    site.alice.sh(script, cwd=direct)
    site.alice.run("srun", "--canny-txn", "--canny-capture=shared", "sh", "-ec", script, cwd=job)
    modes = [site.root.sh("find . -printf '%p %m\\n' | sort", cwd=site.back / top.name).stdout for top in (job, direct)]
    assert modes[0] == modes[1]
