"""Requests that fail, are slow or are never answered."""
import itertools
import json
import math
from typing import NamedTuple

import pytest

from rig import s3_proxy
from support import MIB, wait_until
from support.buckets import ON_ONE_SERVER, assert_nothing_hidden, wait_for_bytes_in
from support.transactions import erase, hold, kill_at, listed, start_paused


class Fault(NamedTuple):
    action: object
    times: float = 1


# Four failures in a row use up the tries of canny's client, so that the layer above it sees one.
PASSING_FAULTS = {
    "503": Fault(s3_proxy.unavailable), "reset": Fault(s3_proxy.reset), "error in a 200": Fault(s3_proxy.error_in_200),
    "lost reply": Fault(s3_proxy.lose_reply),
    "four 503s": Fault(s3_proxy.unavailable, 4), "four lost replies": Fault(s3_proxy.lose_reply, 4)}
LASTING_FAULTS = {"outage": Fault(s3_proxy.unavailable, math.inf),
                  "no more replies": Fault(s3_proxy.lose_reply, math.inf)}
FAULTS = {**PASSING_FAULTS, **LASTING_FAULTS}


class Sweep:
    """Each scenario prepares a transaction, and returns a command and what the bucket holds if that succeeds."""

    def __init__(self, job, proxy):
        self.job, self.proxy, self.user, self.bucket = job, proxy, job.user, job.bucket

    def run(self):
        return ["run", "-t", self.bucket.url, "--", "bash", "-ec", self.job.SCRIPT], "all"

    def commit(self):
        return ["commit", hold(self.user, self.bucket.url, self.job.SCRIPT), "-t", self.bucket.url], "all"

    def rollback(self):
        return ["rollback", hold(self.user, self.bucket.url, self.job.SCRIPT), "-t", self.bucket.url], "none"

    def recover_job(self):
        return self._recover_after(lambda request: "/data" in request.key and request.is_upload), "none"

    def recover_commit(self):
        return self._recover_after(lambda request: request.publishes), "all"

    def _recover_after(self, matches):
        assert kill_at(self.proxy, self.job.start, matches, takes_effect=True)
        self.job.lose_node()
        return ["recover", self.bucket.url]

    def try_fault(self, scenario, name, point):
        """Returns whether the command made that many requests."""
        self.job.next_round()
        command, promised = getattr(self, scenario)()
        self.proxy.clear()
        rule = self.proxy.on(FAULTS[name].action, skip=point, times=FAULTS[name].times)
        limit = "1s" if name in LASTING_FAULTS else None
        done = self.user.canny(*command, status=None, env={"CANNY_GIVE_UP_AFTER": limit})
        self.proxy.settle()
        self.proxy.clear()
        print(f"{name} at request {point}, {rule.hits[:1]}: exit status {done.status}\n{done.stderr}")
        assert done.status in ((0, 74) if name in LASTING_FAULTS else (0,))
        if done.status == 0:
            assert self.bucket.visible() == (sorted(self.job.objects) if promised == "all" else [])
        if name in PASSING_FAULTS:
            assert_nothing_hidden(self.bucket)
        outcome = self.job.recover(kept=("held", "stalled") if done.status else ())
        assert outcome == promised or (done.status != 0 and not scenario.startswith("recover"))
        return bool(rule.hits)


SCENARIOS = ["run", "commit", "rollback", "recover_job", "recover_commit"]


@pytest.mark.long
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_fault_at_each_request_leaves_all_or_none(sample_job, proxy, scenario, fault):
    """A repeated fault also hits the requests that follow, and takes seconds. So it starts at every fifth."""
    sweep = Sweep(sample_job, proxy)
    is_repeated = FAULTS[fault].times > 1
    first = (list(FAULTS).index(fault) + 2 * (sample_job.bucket.kind == "minio")) % 5 if is_repeated else 0
    for point in itertools.count(first, 5 if is_repeated else 1):
        if not sweep.try_fault(scenario, fault, point):
            break
    print(f"swept {sample_job.rounds - 1} fault points")
    assert point > first


@pytest.mark.parametrize("s3_kind, scenario, stride", [
    ("minio", "run", 10), ("seaweedfs", "run", 10), ("minio", "rollback", 20), ("seaweedfs", "recover_commit", 24)])
def test_a_fault_at_some_requests_leaves_all_or_none(sample_job, proxy, scenario, stride):
    """The faults take turns, and the two servers get different requests."""
    sweep = Sweep(sample_job, proxy)
    first = 5 if sample_job.bucket.kind == "minio" else 0
    for point, fault in zip(itertools.count(first, stride), itertools.cycle(reversed(PASSING_FAULTS))):
        if not sweep.try_fault(scenario, fault, point):
            break
    assert point > first


@pytest.mark.parametrize("s3_kind, outage", [
    ("minio", "hang"), ("seaweedfs", "503"),
    pytest.param("minio", "503", marks=pytest.mark.long), pytest.param("seaweedfs", "hang", marks=pytest.mark.long)])
def test_a_job_gives_up_on_an_outage_and_a_later_commit_publishes_its_output(alice, s3, proxy, workdir, scratch, outage,
                                                                             new_processes, assert_clean):
    job = start_paused(alice, s3.url, "head -c 1M /dev/zero | tr '\\0' x >early", "echo text >late",
                       "--give-up-after=4s", "--rescue", workdir / "rescue")
    wait_for_bytes_in(s3, MIB)
    proxy.always(proxy.pause(then=s3_proxy.reset) if outage == "hang" else s3_proxy.unavailable)
    # Without the limit, a request would wait for 60 s.
    assert f"canny commit {job.id}" in job.proceed().wait(74, timeout=45).stderr
    proxy.clear()
    wait_until(lambda: not new_processes(), what="the helper to end")
    erase(scratch)
    alice.canny("recover", s3.url)
    assert s3.visible() == [] and [row["state"] for row in listed(alice, s3.url)] == ["stalled"]
    alice.canny("commit", job.id)
    assert s3.contents() == {"early": b"x" * MIB, "late": b"text\n"}
    assert_nothing_hidden(s3)
    assert_clean()


@ON_ONE_SERVER
def test_a_commit_that_hangs_half_way_ends_and_can_be_finished(alice, s3, proxy, sample_job, new_processes):
    proxy.always(proxy.pause(then=s3_proxy.reset), lambda request: request.publishes, skip=2)
    sample_job.start("--give-up-after=4s").wait(74, timeout=45)
    proxy.clear()
    wait_until(lambda: not new_processes(), what="the helper to end")
    sample_job.lose_node()
    assert sample_job.recover(kept=()) == "all"


@pytest.mark.parametrize("ignored", s3_proxy.CONDITIONS)
def test_a_server_that_ignores_a_condition_is_refused_before_the_job_starts(alice, s3, proxy, workdir, ignored):
    proxy.always(s3_proxy.ignore_conditions([ignored]))
    done = alice.job(s3.url, f"touch {workdir}/started", status=None)
    assert done.status != 0 and ignored in done.stderr.lower()
    assert not (workdir / "started").exists() and s3.keys() == []


def test_a_slow_request_is_hedged(alice, s3, proxy):
    """The first copy is never answered. A retry after its timeout would not count as a hedge."""
    write = "head -c 1M /dev/zero | tr '\\0' x >"
    job = start_paused(alice, s3.url, f"for name in a b c d; do {write}$name; done", f"{write}e", "--json")
    wait_for_bytes_in(s3, 4 * MIB)
    pause = proxy.pause(then=s3_proxy.reset)
    proxy.on(pause, lambda request: request.is_upload and request.size > MIB // 2)
    receipt = json.loads(job.proceed().wait().stdout.splitlines()[-1])
    assert receipt["statistics"]["hedges_won"] >= 1
    assert [request.key for request in proxy.requests].count(pause.wait().key) >= 2
    assert s3.contents() == dict.fromkeys("abcde", b"x" * MIB)
    assert_nothing_hidden(s3)
