"""In each state and after each cause, `status` gives the reason, and every command that canny names works."""
import re
import shutil
import signal

import pytest

from support import wait_until
from support.transactions import erase, hold, kill_all, listed, start_paused, start_waiting, stop_at, wait_until_shipped


class Causes:
    """Each method leaves one transaction on `target`. It returns what canny printed, its state and its reason."""

    def __init__(self, user, target, slowfs, scratch):
        self.user, self.target, self._slowfs, self._scratch = user, target, slowfs, scratch

    def asked(self):
        return self.user.job(self.target, "echo 1 >f", "--hold").stderr, "held", "--hold"

    def failure(self):
        return self.user.job(self.target, "echo 1 >f; exit 3", "--on-failure=hold", status=3).stderr, "held", "status 3"

    def signal(self):
        job = start_waiting(self.user, self.target, "echo 1 >f")
        job.send_signal(signal.SIGTERM)
        return job.wait(143).stderr, "held", "SIGTERM"

    def conflict(self):
        job = start_waiting(self.user, self.target, "echo 1 >f")
        self.user.sh("echo 2 >f", cwd=self.target)
        return job.proceed().wait(75).stderr, "held", "conflict: f was made"

    def conflict_that_cannot_be_overwritten(self):
        self.user.sh("seq 9999 >f", cwd=self.target)
        name = hold(self.user, self.target, "echo x 1<>f")
        self.user.sh("rm f", cwd=self.target)
        return self.user.canny("commit", name, status=75).stderr, "held", "conflict: f was removed"

    def purge(self, path="d/new"):
        self.user.sh("mkdir d; echo old >d/old", cwd=self.target)
        name = hold(self.user, self.target, f"rm -r d; mkdir d; echo purged >{path}; touch d/other")
        wait_until_shipped(self.target, "purged").unlink()
        return self.user.canny("commit", name, status=75).stderr, "held", "has lost its staged copy"

    def purge_of_a_replacement(self):
        return self.purge("d/old")

    def outage(self):
        storage = self._use_slow_target(rtt_us=0)
        job = start_paused(self.user, self.target, "mkdir d", "echo 1 >d/f", "--give-up-after=1s")
        wait_until(lambda: len(list(storage.back.iterdir())) == 2)
        storage.fail()
        job.proceed().wait(74)
        storage.resume()
        return job.stderr, "stalled", ""

    def outage_and_erased_scratch(self):
        self.outage()
        self.user.canny("recover", self.target)
        erase(self._scratch)
        return self.user.canny("commit", listed(self.user)[0]["id"], status=74).stderr, "stalled", ""

    def kill(self):
        kill_all(start_waiting(self.user, self.target, "echo 1 >f"))
        return "", "dead", ""

    def kill_while_being_held(self):
        storage = self._use_slow_target(mbps=1)
        job = self.user.start_job(self.target, "head -c 4M /dev/urandom >f", "--hold")
        stop_at("stalled", job, storage.back)
        kill_all(job)
        return self.user.canny("recover", self.target).stdout, "stalled", "did not reach"

    def kill_while_publishing(self):
        storage = self._use_slow_target(rtt_us=3000)
        job = self.user.start_job(self.target, "touch $(seq 40)", "--workers=1")
        stop_at("attaching", job, storage.back)
        kill_all(job)
        return "", "half_published", ""

    def _use_slow_target(self, **settings):
        storage = self._slowfs(**settings)
        self.target = storage.mnt
        return storage


def commands_in(text):
    return re.findall(r"(?m): (canny [a-z]+ .*?)(?:    |$)", text)


@pytest.mark.parametrize("source", ["receipt", "status without records"])
@pytest.mark.parametrize("cause", [name for name in vars(Causes) if not name.startswith("_")])
def test_the_named_commands_work(alice, target, slowfs, scratch, cause, source, assert_clean):
    causes = Causes(alice, target, slowfs, scratch)
    printed, state, reason = getattr(causes, cause)()
    if source != "receipt":
        shutil.rmtree(alice.home / ".local")
    [row] = listed(alice, causes.target)
    status = alice.canny("status", causes.target).stdout
    assert row["state"] == state and reason in (row["reason"] or "") and reason in status
    assert row["next"] in commands_in(status) and "--on-conflict" not in row["next"]

    # Every command that keeps the transaction is run, and then the first that ends it.
    commands = commands_in(printed if source == "receipt" and printed else status)
    endings = [each for each in commands if each.split()[1] not in ("export", "show")]
    for command in [each for each in commands if each not in endings]:
        alice.sh(command)
    alice.sh(endings[0] if endings else f"canny rollback {row['id']} -t {causes.target}")
    assert listed(alice, causes.target) == []
    assert_clean(causes.target)
