"""What a site can set, and the guards of the plugin's part that runs as root."""
import os
import re
from pathlib import Path

import pytest

from support import names, wait_until
from support.cluster import TRAPS_TERM

# Takes canny's place, so that the mounter meets requests that canny's own checks would stop.
CLIENT = """#!/usr/bin/python3
import errno, os, signal, socket, struct, subprocess, sys
mounter = socket.socket(fileno=int(os.environ["SLURM_CANNY_MOUNTER"]))

def ask(*descriptors, request="view", name=""):
    number = ["view", "bind", "unbind", "source", "over", "input", "place"].index(request)
    socket.send_fds(mounter, [struct.pack("i", number) + name.encode()], descriptors)
    answer, devices, *_ = socket.recv_fds(mounter, 4, 1)
    print("mounted" if devices else errno.errorcode.get(struct.unpack("i", answer)[0], "done"))

def mounter_pid():  # once it has answered, it has the user's real id
    return int(subprocess.check_output(["pgrep", "-x", "-U", str(os.getuid()), "canny-mounter"]))

def directory(path, flags=0):
    return os.open(path, os.O_PATH | flags)

def entry(request, path):
    ask(directory(os.path.dirname(path) or "."), request=request, name=os.path.basename(path))

exec(sys.argv[-1])
print(*(line.split()[1] for line in open("/proc/self/mounts") if " fuse.canny " in line))
"""


@pytest.fixture
def ask_mounter(login, plugstack, workdir):
    """Runs Python statements as the supervisor. Returns the mounter's answers, and then where views are."""
    (workdir / "client").write_text(CLIENT)
    (workdir / "client").chmod(0o755)
    plugstack(f"program={workdir}/client")
    return lambda statements: login.run("srun", "--canny-txn", "true", statements, cwd=workdir).stdout.split()


def test_chosen_partitions_are_wrapped_unasked(login, plugstack, target):
    plugstack("partitions=other,urgent")
    for name, flags in {"wrapped": ["-purgent"], "off": ["-purgent", "--canny-txn=off"], "plain": []}.items():
        login.srun(*flags, script=f"touch srun-{name}; exit 1", status=1)
        assert login.ending(login.sbatch(*flags, script=f"srun touch sbatch-{name}; exit 1")) == "FAILED"
    assert names(target) == ["sbatch-off", "sbatch-plain", "srun-off", "srun-plain"]


def test_a_job_that_cannot_be_wrapped_unasked_runs_plainly(login, plugstack, alice):
    plugstack("partitions=p")
    for flags, directory in [(["-N2"], None), ([], alice.home), ([], "/etc"), ([], "/tmp")]:
        done = login.srun("-N1", "-n2", *flags, script="echo ${CANNY_TXN:-plain}", cwd=directory)
        assert done.stdout == "plain\nplain\n" and "running without a transaction" in done.stderr


def test_multi_prog_in_a_chosen_partition_gets_nothing_of_canny(login, plugstack, workdir):
    plugstack("partitions=p")
    (workdir / "programs").write_text("0 ls -l /proc/self/fd\n")
    assert "socket" not in login.run("srun", "--multi-prog", workdir / "programs").stdout


def test_an_opt_out_that_would_not_arrive_is_refused(login, plugstack):
    plugstack("partitions=p")
    done = login.run("sbatch", "--canny-txn=off", "--export-file=/dev/null", "--wrap=true", status=None)
    assert done.status != 0 and "--export-file" in done.stderr


def test_the_site_sets_scratch_and_bounds_workers(login, slurm, site_file):
    site_file.write_text(f'scratch = "{slurm.scratch}"\n[limits]\nworkers = 2\n')
    done = login.srun("--canny-txn", "--canny-workers=50", "--canny-json",
                      script=f"seq 99999 >f; sync f; ls -A {slurm.scratch} | grep -q .")
    assert done.json()["statistics"]["workers"] == 2


@pytest.mark.parametrize("nodes", [1, 2])
def test_the_sites_scratch_limit_beats_the_jobs_on_every_node(login, slurm, slowfs, site_file, nodes):
    """The target is slower than the job, so only the limit can keep the output from piling up."""
    site_file.write_text(f'scratch = "{slurm.scratch}"\n[limits]\nscratch-limit = "4M"\n')
    storage = slowfs(rtt_us=0, mbps=40)
    done = login.srun(f"-N{nodes}", f"--canny-txn={storage.mnt}", "--canny-capture=per-node",
                      "--canny-scratch-limit=1G", script=f"""
        head -c 32M /dev/urandom >{storage.mnt}/$SLURM_PROCID; du -sk {slurm.scratch} | cut -f1""")
    used = [int(kib) for kib in done.stdout.split()]
    assert len(used) == nodes and max(used) <= 5 * 1024
    assert [path.stat().st_size for path in storage.back.iterdir()] == [32 << 20] * nodes


@pytest.mark.parametrize("limit, complaint", [("enabled = false", "switched canny off"),
                                              ('allowed-targets = ["/proj"]', "does not allow")])
def test_the_sites_limits_refuse_a_job(login, site_file, target, limit, complaint):
    site_file.write_text(f"[limits]\n{limit}\n")
    assert complaint in login.srun("--canny-txn", script="touch started", status=64).stderr
    assert names(target) == []


@pytest.mark.parametrize("argument", ["program=/nonexistent", "progarm=misspelt"])
def test_a_mistake_in_plugstack_conf_harms_no_other_job(login, plugstack, target, argument):
    plugstack(argument)
    login.run("srun", "touch", "plain")
    done = login.srun("--canny-txn", script="touch result; exit 1", status=None)
    assert done.status != 0 and argument.split("=")[1] in done.stderr
    assert names(target) == ["plain"]


def test_the_mounter_covers_only_what_the_user_may_write_to(ask_mounter, alice, bob, workdir, target):
    bob.mkdir(workdir / "readable")
    bob.mkdir(workdir / "private", 0o700)
    bob.mkdir(workdir / "sticky", 0o1777)
    alice.sh("ln -s readable link; touch file")
    answers = ask_mounter("""
for path in "readable", "private", "link", "sticky", "file": ask(directory(path))
ask(directory("link", os.O_NOFOLLOW)); ask(); ask(directory("target"))""")
    assert answers == ["EACCES", "EACCES", "EACCES", "EPERM", "ENOTDIR", "ENOTDIR", "EBADF", "mounted", str(target)]


def test_swapping_the_path_does_not_move_the_mount(ask_mounter, bob, workdir):
    bob.mkdir(workdir / "theirs")
    swap = 'fd = directory("target"); os.rename("target", "moved"); os.symlink("theirs", "target"); ask(fd)'
    assert ask_mounter(swap) == ["mounted", str(workdir / "moved")]


def test_procfs_is_refused_even_where_it_grants_writing(ask_mounter):
    assert ask_mounter('ask(); ask(directory(f"/proc/{mounter_pid()}/fd"))') == ["EBADF", "EPERM"]


def test_the_mounter_binds_only_the_users_own_directory_over_one_that_they_may_cover(ask_mounter, alice, bob, workdir):
    bob.mkdir(workdir / "open", 0o777)
    bob.mkdir(workdir / "open/bobs", 0o777)
    alice.sh("mkdir -p open/own/inside sticky/own locked/own; chmod 555 locked; chmod 1777 sticky")
    os.chown(workdir / "sticky", bob.uid, -1)
    answers = ask_mounter("""
for path in "open/bobs", "sticky/own", "locked/own", "open/own": ask(directory(path), request="bind")
print(*os.listdir("open")); ask(request="unbind"); ask(request="unbind"); print(*sorted(os.listdir("open")))""")
    assert answers == ["EPERM", "EPERM", "EACCES", "done", "inside", "done", "EINVAL", "bobs", "own"]


def test_the_mounter_checks_both_sides_of_a_local_bind(ask_mounter, alice, bob, workdir, slowfs):
    bob.mkdir(workdir / "bobs", 0o777)
    bob.mkdir(workdir / "readable")
    bob.mkdir(workdir / "sticky", 0o1777)
    on_fuse = alice.mkdir(slowfs(rtt_us=0).mnt / "own")
    alice.sh("mkdir -p own full/inside; touch file")
    answers = ask_mounter(f"""
for path in "bobs", "{on_fuse}", "/proc/self/fd", "file":
    ask(directory(path), request="source"); ask(directory("target"), request="over")
for path in "readable", "sticky", "file", "target", "bobs":
    ask(directory("own"), request="source"); ask(directory(path), request="over")
os.mkdir("own/inside"); print(*os.listdir("bobs")); ask(request="unbind")
print(*os.listdir("bobs"), *os.listdir("target")); ask(request="unbind"); ask(request="unbind")
print(*os.listdir("target")); ask(directory("full"), request="source")""")
    assert answers[:8] == ["EPERM", "EINVAL", "EPERM", "EINVAL", "EACCES", "EINVAL", "ENOTDIR", "EINVAL"]
    assert answers[8:18:2] == ["done"] * 5 and answers[9:18:2] == ["EACCES", "EPERM", "ENOTDIR", "done", "done"]
    assert answers[18:] == ["inside", "done", "inside", "done", "EINVAL", "ENOTEMPTY"]


@pytest.mark.parametrize("bind", ['ask(directory("own"), request="source"); ask(directory("target"), request="over")',
                                  'ask(directory("target/own"), request="bind")'], ids=["local", "shared"])
def test_the_mounter_does_not_unmount_what_lies_on_its_bind(ask_mounter, alice, target, bind):
    alice.sh("mkdir own target/own")
    answers = ask_mounter(f'{bind}; ask(directory("target")); ask(request="unbind")')
    assert answers[-4:] == ["done", "mounted", "EBUSY", str(target)]


@pytest.mark.parametrize("restricted", ["target", "source"])
def test_a_local_bind_keeps_the_restrictions_of_either_side(ask_mounter, root, alice, workdir, restricted):
    alice.mkdir(workdir / "source")
    root.run("mount", "-t", "tmpfs", "-o", f"noexec,uid={alice.uid}", "tmpfs", restricted)
    answers = ask_mounter("""
ask(directory("source"), request="source"); ask(directory("target"), request="over")
print(os.statvfs("target").f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)); ask(request="unbind")
print(os.statvfs("target").f_flag & os.ST_NOSUID == os.statvfs("source").f_flag & os.ST_NOSUID)""")
    assert answers == ["done", "done", str(os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC), "done", "True"]


def test_an_input_covers_only_a_directory_that_the_user_may_cover_or_a_file_in_one(ask_mounter, root, alice, bob):
    bob.sh("mkdir readable; mkdir -m 1777 sticky; touch readable/f sticky/f; chmod 666 readable/f")
    alice.sh("mkdir source own; touch file own/f own/mounted; ln -s ../readable own/link; mkfifo own/fifo")
    root.run("mount", "--bind", "readable/f", "own/mounted")
    refused = {"readable": "EACCES", "sticky": "EPERM", "readable/f": "EACCES", "sticky/f": "EPERM",
               "own/link": "EINVAL", "own/fifo": "EINVAL", "own/mounted": "EPERM", "own/missing": "ENOENT"}
    answers = ask_mounter(f"""
for path in {list(refused)}: entry("input", "source" if os.path.isdir(path) else "file"); entry("place", path)
entry("place", "own"); entry("input", "file"); entry("place", "own/f")
entry("input", "source"); entry("place", "target")""")
    assert answers[1:16:2] == list(refused.values()) and answers[16:] == ["EINVAL"] + ["done"] * 4


def test_the_name_in_a_request_is_one_entry_of_its_directory(ask_mounter, alice, bob):
    bob.sh("mkdir readable; touch readable/f")
    alice.sh("touch file")
    answers = ask_mounter("""
for name in "readable/f", "/etc/passwd", "..", ".", "":
    ask(directory("."), request="input", name=name)
    entry("input", "file"); ask(directory("."), request="place", name=name)""")
    assert answers == ["EINVAL", "done", "EINVAL"] * 5


def test_the_source_of_an_input_is_what_the_user_may_read_and_could_rename_or_cover(ask_mounter, alice, bob):
    bob.sh("mkdir -p readable/inside; mkdir -m 777 readable/open; touch readable/f secret; chmod 600 secret")
    alice.sh("ln -s readable/f link")
    answers = ask_mounter("""
for path in "readable/f", "readable/inside", "secret", "link", "/proc/self/fd", "readable", "readable/open":
    entry("input", path)""")
    assert answers == ["EACCES", "EACCES", "EACCES", "EINVAL", "EPERM", "done", "done"]


def test_the_source_of_an_input_is_not_in_a_users_fuse_mount(ask_mounter, alice):
    """The source is in the side view of a `canny run`, which the user serves."""
    alice.sh("mkdir target/in")
    answers = ask_mounter("""
inner = subprocess.Popen(["canny", "run", "-t", "target", "--capture=side", "--", "sh", "-c", "echo $CANNY_OUT; cat"],
                         stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
entry("input", inner.stdout.readline().strip() + "/in"); inner.communicate(); entry("input", "target/in")""")
    assert answers == ["EPERM", "done"]


def test_the_source_of_an_input_is_not_in_another_namespace(ask_mounter, alice):
    alice.sh("mkdir target/in")
    answers = ask_mounter("""
other = subprocess.Popen(["unshare", "-Um", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
other.stdout.readline(); entry("input", f"/proc/{other.pid}/cwd/target/in"); other.communicate()""")
    assert answers == ["EPERM"]


def test_the_place_of_a_bind_is_not_in_another_namespace(ask_mounter, alice):
    alice.sh("mkdir source")
    answers = ask_mounter("""
other = subprocess.Popen(["unshare", "-Um", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
other.stdout.readline(); place = f"/proc/{other.pid}/cwd/target"
entry("input", "source"); entry("place", place)
ask(directory("source"), request="source"); ask(directory(place), request="over"); other.communicate()""")
    assert answers == ["done", "EPERM"] * 2


def test_a_mount_point_is_a_source_only_if_the_user_could_cover_it(ask_mounter, root, alice):
    alice.sh("mkdir kernel locked own")
    root.sh("mount -t proc proc kernel; mount -t tmpfs -o ro tmpfs locked; mount -t tmpfs -o mode=777 tmpfs own")
    assert ask_mounter('for path in "kernel", "locked", "own": entry("input", path)') == ["EPERM", "EPERM", "done"]


def test_the_mounter_holds_a_limited_number_of_binds(ask_mounter, alice):
    alice.sh("touch file target/{0..300}")
    answers = ask_mounter('for n in range(301): entry("input", "file"); entry("place", f"target/{n}")')
    assert answers == ["done"] * 601 + ["ENOSPC"]


def test_an_input_has_no_mount_below_it_even_if_that_comes_after_the_first_check(ask_mounter, root, alice, workdir):
    alice.sh("mkdir -p 'with disk/disk' with later/view")
    root.run("mount", "-t", "tmpfs", "tmpfs", "with disk/disk")
    answers = ask_mounter("""
entry("input", "with disk"); entry("input", "with")
entry("input", "later"); ask(directory("later/view")); entry("place", "target")""")
    assert answers == ["EXDEV", "done", "done", "mounted", "EXDEV", str(workdir / "later/view")]


@pytest.mark.parametrize("restricted", ["target", "source"])
def test_an_input_is_read_only_private_and_as_restricted_as_either_side(ask_mounter, root, alice, workdir, restricted):
    alice.mkdir(workdir / "source")
    root.run("mount", "--make-shared", "-t", "tmpfs", "-o", f"noexec,uid={alice.uid}", "tmpfs", restricted)
    answers = ask_mounter("""
entry("input", "source"); entry("place", "target")
print(subprocess.check_output(["findmnt", "-rno", "VFS-OPTIONS,PROPAGATION", "target"], text=True).splitlines()[-1])
ask(request="unbind"); print(os.access("target", os.W_OK))""")
    assert answers[2].startswith("ro,nosuid,nodev,noexec") and answers[3:] == ["private", "done", "True"]


def test_a_mounter_that_its_user_stops_still_ends_with_the_job(ask_mounter, assert_clean):
    answers = ask_mounter("""
ask(); pid = mounter_pid()
parent = int(open(f"/proc/{pid}/stat").read().split()[3])
os.kill(pid, signal.SIGSTOP)
try: os.kill(parent, 0)
except PermissionError: print(open(f"/proc/{parent}/comm").read(), "protected")""")
    assert answers == ["EBADF", "canny-mounter", "protected"]
    assert_clean()


@pytest.mark.parametrize("flags", [[], ["--canny-retries=1"]], ids=["dismissed", "kept for a retry"])
def test_a_prologs_daemon_does_not_keep_the_mounter_alive(login, alice, workdir, new_processes, flags):
    """It inherits the mounter's socket."""
    alice.sh("printf '#!/bin/sh\\nsetsid -f sleep 600 >/dev/null 2>&1; sleep 0.2\\n' >prolog; chmod +x prolog")
    login.srun("--canny-txn", f"--task-prolog={workdir}/prolog", *flags, script="true")
    wait_until(lambda: list(new_processes().values()) == ["sleep 600 "])


def test_the_view_grants_nothing_that_the_target_does_not(login, root, target):
    root.run("mount", "-t", "tmpfs", "-o", f"noexec,uid={login.user.uid}", "tmpfs", target)
    options = login.run("srun", "--canny-txn", "findmnt", "-no", "OPTIONS", "-t", "fuse.canny").stdout
    assert {"nosuid", "nodev", "noexec", "default_permissions"} <= set(options.strip().split(","))


@pytest.mark.parametrize("arguments, status", [("", 1), ("allow_other", 0)])
def test_other_ids_stay_out_of_the_view_unless_the_site_admits_them(login, plugstack, root, new_processes, arguments,
                                                                    status):
    plugstack(arguments)
    login.await_ready(login.sbatch("--canny-txn", script=TRAPS_TERM))
    pid = next(pid for pid, line in new_processes().items() if "slurm_script" in line and "bash" in line)
    root.run("cat", f"/proc/{pid}/cwd/result", status=status)


def test_nothing_of_canny_is_root_while_the_job_runs(login, new_processes, target):
    login.await_ready(login.sbatch("--canny-txn", script=TRAPS_TERM))
    # The script's short commands have ended once its last one has begun.
    wait_until(lambda: any(line.startswith("sleep") for line in new_processes().values()))
    processes = new_processes()
    ours = [pid for pid, line in processes.items() if not line.startswith("slurmstepd")]
    statuses = {pid: Path(f"/proc/{pid}/status").read_text() for pid in processes}
    assert not any("canny-mounter" in status for status in statuses.values())
    assert {uid for pid in ours for uid in re.search("Uid:(.*)", statuses[pid])[1].split()} == {str(login.user.uid)}
    assert " fuse.canny " not in login.run("srun", "-N2", "cat", "/proc/self/mounts").stdout


def test_a_root_squashed_target(login, slowfs, alice, root, assert_clean):
    storage = slowfs(root_squash=True)
    alice.sh("mkdir -m 700 private private/out", cwd=storage.mnt)
    root.run("ls", storage.mnt / "private", status=2)
    job = login.sbatch("--canny-txn", script="touch script; srun touch step", cwd=storage.mnt / "private/out")
    assert login.ending(job) == "COMPLETED"
    assert names(storage.back / "private/out") == ["script", "step"]
    assert_clean(storage.back)


def test_a_step_cannot_claim_another_jobs_view(login, bob, slurm):
    job = login.await_ready(login.sbatch("--canny-txn", "-w", "n1", script=TRAPS_TERM))
    [record] = Path("/run/canny").iterdir()
    for user in (login.user, bob.on(slurm)):
        user.run("touch", "/run/canny/forged", status=1)
        for claim in (record.suffix[1:], f"0/../{record.name}", f"{job}{record.suffix}"):
            done = user.run("salloc", "-w", "n1", "env", f"SLURM_CANNY_STEP={claim}", "srun", "echo", "ran", status=1)
            assert "transaction that has ended" in done.stderr and "ran" not in done.stdout


@pytest.mark.parametrize("damage", ["none", "owner", "mode", "uid", "pid", "namespace"])
def test_a_step_trusts_only_a_record_that_root_wrote_for_its_user_and_process(login, workdir, damage):
    job = login.await_ready(login.sbatch("--canny-txn", script="""
        touch ../ready-$SLURM_JOB_ID; until [ -e ../go ]; do sleep 0.02; done; srun touch ../started"""))
    [record] = Path("/run/canny").iterdir()
    fields = record.read_text().split()
    if position := {"uid": 1, "pid": 2, "namespace": 4}.get(damage):
        fields[position] = "1"
    record.write_text(" ".join(fields) + "\n")
    os.chown(record, login.user.uid if damage == "owner" else 0, 0)
    record.chmod(0o666 if damage == "mode" else 0o600)
    (workdir / "go").touch()
    assert login.ending(job) == ("COMPLETED" if damage == "none" else "FAILED")
    assert (workdir / "started").exists() == (damage == "none")


def test_roots_job_may_drop_its_privileges(root, slurm, carol, target):
    target.chmod(0o777)
    root.on(slurm).run("srun", "--canny-txn", "setpriv", "--reuid=carol", "touch", "f", cwd=target)
    assert (target / "f").stat().st_uid == carol.uid
