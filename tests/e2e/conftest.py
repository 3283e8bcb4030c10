"""The fixtures of the end-to-end tests. doc/testing.md shows how to use them."""
import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from rig import machine, trees
from rig import s3 as s3_rig
from rig.nfs import EMULATOR, NfsMachine, prepared_files
from rig.relay import relay_into
from rig.s3_proxy import Proxy
from rig.slurm import Slurm
from rig.storage import Gluster, SlowFs, mount_small_disk
from support import Account, require
from support.buckets import SampleJob
from support.cluster import Login
from support.commands import sanitizer_reports
from support.nfs import Nfs


@pytest.fixture(scope="session")
def prefix():
    """Where canny is installed."""
    return machine.installed_prefix()


@pytest.fixture(autouse=True)
def no_sanitizer_report():
    directory = sanitizer_reports()
    directory.mkdir(exist_ok=True)
    directory.chmod(0o777)
    yield
    reports = [path.read_text(errors="replace") for path in directory.iterdir()]
    shutil.rmtree(directory)
    if found := [report for report in reports if "SUMMARY:" in report]:
        pytest.fail(found[0], pytrace=False)


@pytest.fixture
def services():
    """The servers that this test started. They stop when it ends."""
    started = []
    yield started
    for service in started:
        service.stop()


@pytest.fixture
def new_processes(services):
    """Gives the processes that began during this test, but for the rig's own. They are killed when it ends."""
    before = machine.processes()

    def is_service(pid):
        with contextlib.suppress(ProcessLookupError):
            return os.getsid(pid) in {service.process.pid for service in services}

    def find():
        return {pid: line for pid, line in machine.processes().items() if pid not in before and not is_service(pid)}
    yield find
    for pid, line in find().items():
        # Slurm drains a node whose slurmstepd is killed, and that ends by itself once its tasks are gone.
        if not line.startswith("slurmstepd"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@pytest.fixture
def workdir():
    """An empty directory on disk, in which every user may write. Commands start here."""
    path = machine.new_directory("test")
    path.chmod(0o777)
    yield path
    machine.unmount_below(path)
    subprocess.run(["rm", "-rf", "--one-file-system", path])


@pytest.fixture
def scratch(workdir):
    """Every user's $TMPDIR, and so canny's scratch."""
    path = workdir / "scratch"
    path.mkdir()
    path.chmod(0o1777)
    return path


@pytest.fixture
def target(workdir, alice):
    """An empty directory of alice's, on the local disk."""
    return alice.mkdir(workdir / "target")


def account_fixture(name):
    @pytest.fixture(name=name)
    def account(workdir, scratch, new_processes):
        return Account(name, workdir, scratch)
    return account


root, alice, bob, carol = map(account_fixture, ["root", "alice", "bob", "carol"])


@pytest.fixture(params=["root", "alice"])
def anyone(request):
    """Runs the test twice: as root and as an ordinary user."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def start_elsewhere(root, alice):
    """Starts a command of alice's as if on a machine with this host name and another boot id."""
    def start(host, *command):
        script = (f"hostname {host}; cat /proc/sys/kernel/random/uuid >boot; chmod 644 boot; "
                  'mount --bind boot /proc/sys/kernel/random/boot_id; exec "$@"')
        return root.start("unshare", "--uts", "--mount", "sh", "-c", script, "script", "setpriv",
                          f"--reuid={alice.uid}", f"--regid={alice.gid}", "--init-groups", *command,
                          env=alice.env, stdin=subprocess.PIPE)
    return start


@pytest.fixture
def assert_clean(workdir, scratch, new_processes):
    """Asserts that no process, mount, scratch file or hidden name in the given directories is left."""
    def check(*directories):
        __tracebackhide__ = True
        with contextlib.suppress(TimeoutError):
            machine.wait_until(lambda: not new_processes(), timeout=5)
        assert not new_processes()
        assert not [line for line in open("/proc/self/mounts") if "canny" in line.split()[0] + line.split()[2]]
        assert not [point for point in machine.mount_points() if point.is_relative_to(scratch)]
        assert trees.names(scratch) == []
        for directory in directories:
            assert trees.litter(directory) == []
    return check


@pytest.fixture
def site_file():
    """Where the site's canny.toml goes, in the sandbox's own /etc."""
    path = Path("/etc/canny/canny.toml")
    path.parent.mkdir(exist_ok=True)
    yield path
    shutil.rmtree(path.parent)


@pytest.fixture
def slowfs(services):
    """Mounts a new SlowFs with the given settings. Every user may write in it."""
    def mount(**settings):
        services.append(SlowFs(**{"all_users": True, **settings}))
        return services[-1]
    return mount


@pytest.fixture
def small_disk(workdir):
    """Mounts a new tmpfs, ext4, xfs or btrfs with so many bytes free, and returns its path."""
    def mount(kind, room):
        if kind != "tmpfs":
            require(f"mkfs.{kind}")
        mount_small_disk(workdir / kind, kind, room)
        return workdir / kind
    return mount


@pytest.fixture(scope="session")
def gluster_volume():
    require("glusterfsd", "glusterfs")
    with Gluster() as volume:
        yield volume


@pytest.fixture
def gluster(gluster_volume, workdir, alice):
    """An empty directory of alice's on real GlusterFS, as its paths on two independent clients."""
    return alice.mkdir(gluster_volume.mnt / workdir.name), gluster_volume.mnt2 / workdir.name


@pytest.fixture(scope="session")
def nfs_machine():
    require(EMULATOR, "mkfs.xfs")
    if not prepared_files().exists():
        outcome = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        outcome(f"{prepared_files()} is missing; tests/rig/nfs-prepare fetches it")
    with NfsMachine() as emulated:
        yield emulated


@pytest.fixture
def variant():
    """Which mounts `nfs` gives. A test chooses others with a parameter of this name."""
    return "4.2"


@pytest.fixture
def nfs(nfs_machine, variant):
    """An empty directory of alice's on real NFS, with the users of the emulated machine."""
    with contextlib.closing(Nfs(nfs_machine, variant)) as directory:
        yield directory


@pytest.fixture(scope="session")
def slurm(prefix):
    """A real two-node Slurm with the installed plugin. Log in with `alice.on(slurm)`."""
    require("munged", "slurmctld", "slurmd")
    with Slurm(plugstack=f"optional {prefix}/lib/slurm/spank_canny.so") as cluster:
        yield cluster


@pytest.fixture
def login(alice, slurm, target):
    """alice, with the target as her directory. The test fails if it drains a node or leaves a record."""
    session = Login(alice, slurm, target)
    yield session
    session.user.cwd = "/"
    if jobs := session.queue():
        session.run("scancel", *jobs, status=None)
        machine.wait_until(lambda: not session.queue(), 60, "the queue to empty")
    assert session.run("sinfo", "--noheader", "--list-reasons").stdout == ""
    machine.wait_until(lambda: not list(Path("/run/canny").glob("*")), 10, "the records to go")


@pytest.fixture
def fake_scontrol(login, workdir):
    """Returns the variables with which a job finds a fake scontrol, which appends each query to the file `queries`.

    `cases` are the branches of a shell `case` on the query. Any other query goes to the real program, `real`.
    """
    def install(cases):
        (workdir / "scontrol").write_text(f"""#!/bin/bash
            real() {{ /usr/bin/scontrol "$@"; }}
            cd {workdir}; echo "$*" >>queries
            case "$*" in
                {cases}
                *) real "$@" ;;
            esac""")
        (workdir / "scontrol").chmod(0o755)
        return {"PATH": f"{workdir}:{login.user.env['PATH']}"}
    return install


@pytest.fixture
def plugstack(slurm):
    """Adds arguments to the plugin's line for one test; None takes the plugin out."""
    line = slurm.plugstack.read_text()
    yield lambda arguments: slurm.plugstack.write_text("" if arguments is None else f"{line.strip()} {arguments}\n")
    slurm.plugstack.write_text(line)


@pytest.fixture(scope="session")
def s3_servers():
    if not s3_rig.is_prepared():
        outcome = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        outcome("MinIO and SeaweedFS are missing; tests/rig/s3-prepare installs them with micromamba")
    with s3_rig.Server("minio") as minio, s3_rig.Server("seaweedfs") as seaweedfs:
        yield {"minio": minio, "seaweedfs": seaweedfs}


@pytest.fixture(params=s3_rig.PORTS)
def s3_kind(request):
    """Runs the test on each server. A test chooses one with a parameter of this name."""
    return request.param


@pytest.fixture
def s3(s3_servers, s3_kind, alice):
    """A new bucket on a real server. alice has its keys and its endpoint."""
    with contextlib.closing(s3_servers[s3_kind].new_bucket()) as bucket:
        bucket.admit(alice)
        yield bucket


@pytest.fixture
def proxy(s3, alice):
    """A proxy in front of `s3` that can make requests fail. alice's commands go through it."""
    with contextlib.closing(Proxy(s3.server.port)) as started:
        alice.env.update(started.env)
        yield started


@pytest.fixture
def sample_job(alice, s3, scratch):
    return SampleJob(alice, s3, scratch)


@pytest.fixture
def s3_login(s3, slurm, login):
    """Like `login`, on a cluster whose nodes all reach the server of `s3`."""
    s3.admit(login.user)
    with contextlib.closing(relay_into(slurm.init, s3.server.port)):
        yield login
