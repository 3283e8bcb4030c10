"""`canny run` refuses what cannot work before the job starts, says why, and leaves nothing behind."""
import pytest

from support import names


@pytest.fixture
def refused(alice, workdir, target, assert_clean):
    """Runs canny, which must fail without starting the job, and returns its message."""
    def run(*flags, command=("touch", workdir / "started"), status=None, **options):
        before = names(target)
        done = alice.canny("run", *flags, "--", *command, status=status, **options)
        assert done.status > 0
        assert not (workdir / "started").exists()
        assert names(target) == before
        assert_clean(workdir)
        return done.stderr
    return run


def test_no_command(refused, target):
    assert "command" in refused("-t", target, command=(), status=64).lower()


def test_a_command_that_does_not_exist(refused, target):
    assert "no-such-program" in refused("-t", target / "new", command=["no-such-program"], status=127)


def test_a_command_that_is_not_executable(refused, target):
    assert "/etc/passwd" in refused("-t", target, command=["/etc/passwd"], status=126)


@pytest.mark.parametrize("below", ["", "missing/deeper"])
def test_an_unwritable_target(refused, bob, workdir, below):
    theirs = bob.mkdir(workdir / "theirs")
    message = refused("-t", theirs / below)
    assert str(theirs) in message and "Permission denied" in message
    assert names(theirs) == []


def test_a_target_that_is_a_file(refused, alice, target):
    alice.run("touch", target / "file")
    message = refused("-t", target / "file")
    assert str(target / "file") in message and "directory" in message


def test_home_or_the_root_as_an_implicit_target(refused, alice):
    for directory in (alice.home, "/"):
        assert "-t" in refused(cwd=directory, status=64)


@pytest.mark.parametrize("below", ["", "missing"])
def test_an_unusable_scratch(refused, bob, workdir, target, below):
    theirs = bob.mkdir(workdir / "theirs")
    message = refused("-t", target / "new", "--scratch", theirs / below)
    assert str(theirs) in message and "--scratch" in message


@pytest.mark.parametrize("spelling", ["target", "target/inner", "link", "scratch/../target/inner"])
def test_scratch_inside_the_target(refused, alice, workdir, target, spelling):
    alice.mkdir(target / "inner")
    (workdir / "link").symlink_to(target / "inner")
    assert "--scratch" in refused("-t", target, "--scratch", workdir / spelling, status=64)


def test_no_fuse(root, alice, workdir, target, assert_clean):
    script = """
        mknod -m 600 closed c 10 229; mount --bind closed /dev/fuse
        exec setpriv --reuid=alice --regid=alice --init-groups canny run -t "$0/new" -- touch started"""
    done = root.run("unshare", "--mount", "sh", "-ec", script, target, env=alice.env, status=None)
    assert done.status > 0 and not (workdir / "started").exists()
    assert "/dev/fuse" in done.stderr and "canny cp --move" in done.stderr
    assert names(target) == []
    assert_clean()


@pytest.mark.parametrize("flag", ["--on-failure=maybe", "--workers=-1", "--scratch-limit=lots", "--no-such-flag"])
def test_a_bad_option(refused, target, flag):
    assert flag.split("=")[0].lstrip("-") in refused("-t", target, flag, status=64)


@pytest.mark.parametrize("command", ["commit", "rollback", "show"])
def test_an_unknown_id(alice, target, command):
    done = alice.canny(command, "0badc0de", cwd=target, status=64)
    assert "0badc0de" in done.stderr and "canny status" in done.stderr
    assert names(target) == []
