"""What people type works as they mean it, or is refused with the cause."""
import pytest

from support import names
from support.transactions import hold, listed


@pytest.mark.parametrize("words", [
    "--temp ./*.sh -- touch result", "--direct *.sh -q -- touch result", "--temp ./*.none ./c*.sh -- touch result",
    "--checkpoint-on='*.a' '*.b' -- touch result", "--temp ./*.sh touch result"])
def test_the_matches_of_an_unquoted_glob_are_not_run(alice, target, words):
    alice.sh("printf '#!/bin/sh\\ntouch ran\\n' | tee a.sh >clean.sh; chmod +x *.sh", cwd=target)
    assert "takes one glob" in alice.sh(f"PATH=$PATH:. canny run {words}", cwd=target, status=64).stderr
    assert names(target) == ["a.sh", "clean.sh"]


def test_a_command_may_have_a_double_dash_of_its_own(alice, target):
    alice.sh("canny run touch -- -a; canny run --temp '*.o' touch -- -b c.o", cwd=target)
    assert names(target) == ["-a", "-b"]


def test_a_capital_m_is_neither_months_nor_minutes(alice, target):
    name = hold(alice, target, "touch f")
    for age in ("0M", "0.001 M", "0h0M"):
        assert "months or minutes" in alice.canny("rollback", "--older-than", age, status=64).stderr
    assert "months" in alice.job(target, "true", env={"CANNY_GIVE_UP_AFTER": "1M"}, status=64).stderr
    for age in ("1h30m", "5 Min", "1H"):
        alice.canny("rollback", "--older-than", age)
    assert [row["id"] for row in listed(alice)] == [name]


def test_a_second_directory_is_refused_unless_it_is_the_same(alice, target, workdir):
    alice.sh("ln -s target link; tar -cf a.tar link")
    for words in ("extract a.tar -C target -C other", "rollback --older-than 0s -t other --target=target"):
        assert "two directories" in alice.sh(f"canny {words}", status=64).stderr
    assert names(target) == [] and not (workdir / "other").exists()
    alice.sh("canny run -t target -t link/ -- touch target/a")
    assert names(target) == ["a"]


def test_a_tilde_that_the_shell_leaves_alone_means_the_home_directory(alice, workdir):
    alice.sh("canny run --target=~/out --scratch=~/local --rescue=~/rescue --temp=~/out/b -- touch ~/out/{a,b}")
    assert names(alice.home / "out") == ["a"] and (alice.home / "local").is_dir() and (alice.home / "rescue").is_dir()
    assert not (workdir / "~").exists()


def test_globs_work_or_are_named(alice, target, workdir):
    (workdir / "link").symlink_to(target)
    working = ["*.{log,err}", " '*.out' ", f"{workdir}/link/a.txt"]
    mistaken = ["*.x,*.y", "target/*.z"]
    flags = [f"--direct={glob}" for glob in [*working, *mistaken]] + ["--temp=cache/", "--temp=*.pyc", "--temp=never"]
    done = alice.job(target, "touch a.{log,err,out,txt,x,z}; mkdir cache; touch cache/a.pyc; exit 1", *flags, "--json",
                     status=1)
    assert names(target) == ["a.err", "a.log", "a.out", "a.txt"]
    assert [each["glob"] for each in done.json()["unmatched_globs"]] == [*mistaken, "never"]
    assert "matched nothing: --temp never" in done.stderr
    assert "repeat the option" in done.stderr and "leave out 'target'" in done.stderr


def test_the_last_directory_of_scratch_is_made_privately(alice, target, workdir):
    local = alice.mkdir(workdir / "local")
    alice.sh(f"""mkdir -p ~/.config/canny; echo 'scratch = "{local}/$USER"' >~/.config/canny/canny.toml; touch f""")
    alice.canny("cp", "--dry-run", "f", target)
    assert names(local) == []
    alice.job(target, "echo 1 >a")
    assert names(local) == ["alice"] and (local / "alice").stat().st_mode & 0o777 == 0o700
    assert "only the last directory" in alice.job(target, "true", f"--scratch={local}/a/b", status=64).stderr


def test_shell_syntax_in_a_settings_file_is_refused(alice):
    alice.sh("""mkdir -p ~/.config/canny; echo 'scratch = "${HOME:-/tmp}"' >~/.config/canny/canny.toml""")
    assert "canny.toml:1: scratch: '${HOME:-/tmp}' needs a shell" in alice.canny("status", status=64).stderr


@pytest.mark.parametrize("script, status, has_hint", [
    ("touch otu", 0, True), ("mkdir out", 1, True), ("touch out/a; rm out/a", 0, False), (">out/a.log", 0, False)])
def test_a_new_target_that_stays_empty_draws_a_hint(alice, target, script, status, has_hint):
    done = alice.job(target / "out", script, "-q", "--direct=*.log", cwd=target, status=status)
    assert (f"use its parent {target} as the target" in done.stderr) == has_hint
    assert "its parent" not in alice.job(target, "true").stderr
