"""The command line, CANNY_* variables, canny.toml and the site's limits."""
import re

import pytest

from support import MIB, names


@pytest.fixture
def user_file(alice):
    return alice.mkdir(alice.mkdir(alice.home / ".config") / "canny") / "canny.toml"


@pytest.fixture
def workers(alice, target):
    """Copies a file, and returns the number of workers that the transaction had."""
    alice.sh("echo 1 >f")
    return lambda *flags, **options: alice.canny("cp", "f", target, "--json", *flags,
                                                 **options).json()["statistics"]["workers"]


def test_each_source_beats_the_one_before(site_file, user_file, workers):
    site_file.write_text("workers = 2")
    assert workers() == 2
    user_file.write_text("workers = 3")
    assert workers() == 3
    assert workers(env={"CANNY_WORKERS": 4}) == 4
    assert workers("--workers", 5, env={"CANNY_WORKERS": 4}) == 5
    site_file.write_text("[limits]\nworkers = 1")
    assert workers("--workers", 5) == workers("--workers=auto") == 1


@pytest.mark.parametrize("text", [
    b"\xef\xbb\xbf# saved on Windows\r\nworkers = 3\r\n", b'Workers="3"', b"\n\n  workers   =   ' 3 '  # three\n"])
def test_a_file_is_read_as_people_save_it(user_file, workers, text):
    user_file.write_bytes(text)
    assert workers() == 3


@pytest.mark.parametrize("text, complaint", [
    ('quiet = true\nscrach_limit = "1G"', ":2: unknown key 'scrach_limit'\n  did you mean 'scratch-limit'?"),
    ('\non-failure = "hodl"', ":2: on-failure: 'hodl' is not one of commit, hold, rollback\n  did you mean 'hold'?"),
    ("scratch-limit = 10G", 'scratch-limit = "10G"'),
    ("scratch-limit = 10", ":1: scratch-limit: '10' is less than 1 MiB"),
    ("workers = [1, 2]", ":1: workers cannot take such a value"),
    ('on_failure = "hold"\non-failure = "commit"', "on-failure is set twice"),
    ('scratch = "tmp"', ":1: scratch: 'tmp' is not an absolute path"),
    ("[limits]\nworkers = 500", ":1: only the site's canny.toml can set [limits]"),
    ("[run]\nretries = 1", ":1: unknown section [run]"),
    ("workers = 3".encode("utf-16").decode("latin-1"), "save it as UTF-8")])
def test_a_bad_file_is_named_with_its_line(alice, user_file, text, complaint):
    user_file.write_text(text, encoding="latin-1")
    message = alice.canny("status", status=64).stderr
    assert str(user_file) in message and complaint in message


def test_bad_variables_are_named(alice):
    assert "CANNY_RETRIES: 'many' is not" in alice.canny("status", env={"CANNY_RETRIES": "many"}, status=64).stderr
    warnings = alice.canny("status", "-q", env={"CANNY_WORKER": 2, "CANNY_TXN": "a", "CANNY_TEST": 1}).stderr
    assert warnings == "canny: warning: CANNY_WORKER means nothing to canny; did you mean CANNY_WORKERS?\n"


def test_lists_come_whole_from_the_strongest_source(alice, target, user_file):
    user_file.write_text('temp = ["a", "b"]')
    for flags, env, kept in [((), {}, ["c"]), ((), {"CANNY_TEMP": "b:c"}, ["a"]),
                             (("--temp", "[ab]", "--temp=x"), {"CANNY_TEMP": "c"}, ["c"])]:
        alice.job(target, "touch a b c", *flags, env=env)
        assert names(target) == kept
        alice.sh("rm *", cwd=target)


def test_a_directory_may_name_variables(alice, target, site_file):
    site_file.write_text('scratch = "/nowhere/$USER/${SLURM_JOB_ID}"')
    alice.job(target, "true")
    refusal = alice.job(target, "true", env={"SLURM_JOB_ID": 7}, status=64).stderr
    assert "cannot use /nowhere/alice/7 as scratch" in refusal


def test_the_site_can_switch_canny_off_but_holds_can_still_be_ended(alice, target, site_file):
    name = alice.job(target, "touch f", "--hold").stdout.strip()
    site_file.write_text("[limits]\nenabled = false")
    environment = {"CANNY_ENABLED": "true", "XDG_CONFIG_DIRS": "/nonexistent"}
    assert "switched canny off" in alice.job(target, "touch g", env=environment, status=64).stderr
    alice.canny("commit", name)
    assert names(target) == ["f"]


def test_the_site_can_confine_targets(alice, workdir, site_file):
    site_file.write_text(f'[limits]\nallowed_targets = ["{workdir}/$USER/"]')
    alice.sh("mkdir alice alice2 bob; ln -s ../bob alice/link; touch f")
    alice.canny("cp", "f", "alice/g")
    for outside in ("alice2", "alice/../bob", "alice/link"):
        refusal = alice.canny("run", "-t", outside, "touch", "f", env={"USER": "bob"}, status=64).stderr
        assert "does not allow" in refusal


def test_the_site_can_bound_scratch(alice, slowfs, site_file):
    site_file.write_text('[limits]\nscratch-limit = "8M"')
    storage = slowfs(rtt_us=0, mbps=100)
    done = alice.job(storage.mnt, f"head -c {32 * MIB} /dev/urandom >f", "--scratch-limit=1G", "--json")
    assert 0 < done.json()["statistics"]["peak_scratch_bytes"] <= 8 * MIB


def test_the_sample_file_works_with_every_line_switched_on(alice, prefix, site_file):
    sample = (prefix / "share/doc/canny/canny.toml").read_text()
    site_file.write_text(re.sub(r"(?m)^#(?=\S)", "", sample))
    assert "switched canny off" in alice.canny("run", "-t", "/proj", "true", status=64).stderr


@pytest.mark.parametrize("words, complaint", [
    ([], "missing command"), (["comit", "a"], "did you mean 'canny commit'?"), (["commit"], "missing operand"),
    (["recover", "a", "b"], "unexpected operand 'b'"), (["status", "--jsno"], "did you mean '--json'?"),
    (["run", "--on-falure=hold", "true"], "did you mean '--on-failure'?"), (["run", "--"], "missing the command"),
    (["commit", "--target=", "a", "b"], "the value of --target is empty"), (["commit", "a", "-t"], "--target"),
    (["cp", "--workers", "0", "a", "b"], "--workers: '0' is not"), (["rollback"], "either an ID or --older-than"),
    (["ls"], "did you mean 'canny status'?"), (["--verison"], "did you mean 'canny --version'?"),
    (["./simulate"], "canny run -- ./simulate"), (["-t", "out", "run", "true"], "goes after the command: canny run"),
    (["run", "-t", "--", "true"], "--target needs a value: -t, --target DIR"),
    (["run", "--hold=yes", "true"], "--hold takes no value")])
def test_a_wrong_command_line_is_explained(alice, words, complaint):
    done = alice.canny(*words, status=64)
    assert complaint in done.stderr and done.stdout == ""


@pytest.mark.parametrize("option", ["--direct", "-t", "-qt"])
def test_an_option_whose_value_is_missing_does_not_swallow_the_next(alice, target, option):
    assert "needs a value" in alice.canny("run", option, "--hold", "touch", "f", cwd=target, status=64).stderr
    assert list(target.iterdir()) == []
    alice.canny("run", "--direct=--hold", f"-qt{target}", "touch", "f", cwd=target)
    assert (target / "f").exists()


def test_a_jobs_arguments_are_its_own(alice, target):
    words = ["--json", "", "[a,b]", "--target=", "--", "-h", "++"]
    for separator in ([], ["--"]):
        done = alice.canny("-q", "run", "-t", target, *separator, "printf", "<%s>", *words)
        assert (done.stdout, done.stderr) == ("".join(f"<{word}>" for word in words), "")


@pytest.mark.parametrize("words", ["--help", "run --help", "extract --help"])
def test_help_fits_the_terminal(alice, words):
    screen = alice.run("script", "-qec", f"stty cols 72; canny {words}", "/dev/null").stdout
    assert max(len(line) for line in screen.splitlines()) <= 72
    assert screen.split() == alice.canny(*words.split()).stdout.split()


def test_lost_output_is_an_error(alice):
    assert "cannot write to standard output" in alice.sh("canny --version >/dev/full", status=74).stderr
