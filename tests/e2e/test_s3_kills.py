"""Real SIGKILL, after which only the bucket is left. --long gives 200 kills on each server."""
import collections
import random
import signal
import time

import pytest

from support.transactions import kill_all, kill_at


def is_part_of_publishing(request):
    return request.method != "GET" and ".canny-" not in request.key


@pytest.mark.parametrize("seed, kills", [(0, 3), *(pytest.param(seed, 20, marks=pytest.mark.long)
                                                   for seed in range(1, 11))])
def test_a_kill_at_any_moment_leaves_all_or_none(alice, s3, proxy, sample_job, seed, kills):
    rng = random.Random(f"{seed} {s3.kind}")
    began = time.monotonic()
    sample_job.start().wait()
    seconds, requests = time.monotonic() - began, list(proxy.requests)
    assert any("partNumber" in request.query for request in requests)

    def at_a_request(matches):
        skip = rng.randrange(sum(map(matches, requests)))
        return kill_at(proxy, sample_job.start, matches, skip, takes_effect=rng.random() < 0.5)

    def at_a_time():
        job = sample_job.start()
        time.sleep(rng.uniform(0, seconds))
        return kill_all(job).status == -signal.SIGKILL

    ways = [lambda: at_a_request(is_part_of_publishing), lambda: at_a_request(lambda request: True), at_a_time]
    tally = collections.Counter()
    while tally.total() < kills:
        sample_job.next_round()
        was_killed = ways[sample_job.rounds % len(ways)]()
        proxy.settle()
        sample_job.assert_done_comes_last()
        published = len(s3.visible())
        sample_job.lose_node()
        if rng.random() < 0.3:
            kill_at(proxy, lambda: alice.start("canny", "recover", s3.url), skip=rng.randrange(15),
                    takes_effect=rng.random() < 0.5)
            sample_job.lose_node()
        outcome = sample_job.recover()
        assert outcome == "all" or was_killed
        if was_killed:
            tally["half" if 0 < published < len(sample_job.objects) else "all" if published else "none", outcome] += 1
    print("published at the kill, and after recovery:", dict(tally))
