"""A second export to the same directory."""
from support import MIB, names, wait_until
from support.transactions import hold, listed, start_paused


def test_a_second_export_brings_the_copy_up_to_date(alice, target, workdir):
    before = f"""mkdir ro d; echo 1 | tee log gone edited kind ro/f >d/f; chmod 555 ro; ln -s log link
                 exec 3>part; head -c {48 * MIB} /dev/zero >&3; sync part"""
    after = """exec 3>&-; echo 2 >>log; rm -r gone edited kind d; mkdir kind; ln -sfn part link; echo 2 >ro/f
               truncate -s 5 part"""
    job = start_paused(alice, target, before, after, "--hold")
    wait_until(lambda: len(alice.canny("show", job.id, "--json").json()["outputs"]) == 10)
    alice.canny("export", job.id, "peek")
    assert "part.incomplete" in names(workdir / "peek")
    alice.sh("echo 9 | tee notes >edited", cwd=workdir / "peek")
    job.proceed().wait()
    for _ in range(2):
        alice.canny("export", job.id, "peek")
    alice.canny("commit", job.id)
    assert alice.sh("diff -r --no-dereference target peek", status=1).stdout.splitlines() == [
        "Only in peek: edited", "Only in peek: notes"]
    assert (workdir / "peek/ro").stat().st_mode & 0o777 == 0o555


def test_an_export_keeps_what_a_checkpoint_has_published_since(alice, target, workdir):
    job = start_paused(alice, target, "echo 1 | tee a >b", "canny checkpoint; echo 22 >b; exit 1", "--on-failure=hold")
    wait_until(lambda: len(alice.canny("show", job.id, "--json").json()["outputs"]) == 2)
    alice.canny("export", job.id, "peek")
    job.proceed().wait(1)
    alice.canny("export", listed(alice)[0]["id"], "peek")
    assert alice.sh("cat peek/*").stdout == "1\n22\n"


def test_an_export_replaces_neither_another_jobs_export_nor_the_users_file(alice, target, workdir):
    first, second = hold(alice, target, "echo 1 >f"), hold(alice, target, "echo 2 >f")
    alice.sh(f"canny export {first} saved; mkdir own; canny export {second} edited; echo 1 | tee own/f >edited/f")
    for directory in ("saved", "own", "edited"):
        assert "name another directory" in alice.canny("export", second, directory, status=74).stderr
        assert (workdir / directory / "f").read_text() == "1\n"


def test_a_patch_whose_old_file_was_replaced_is_exported_as_incomplete(alice, target, workdir):
    alice.sh("echo old >log", cwd=target)
    name = hold(alice, target, "echo new >>log")
    alice.sh("echo other >other; mv other log", cwd=target)
    alice.canny("export", name, "peek")
    assert (workdir / "peek/log.incomplete").read_bytes().endswith(b"new\n")
