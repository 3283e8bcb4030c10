"""Other programs change the bucket while a transaction is under way."""
import itertools
import signal

import pytest

from rig import s3_proxy
from support import wait_until
from support.buckets import MULTIPART_SIZE, ON_ONE_SERVER, assert_nothing_hidden, digest, objects_in, wait_for_bytes_in
from support.transactions import hold, listed, signal_all, start_paused

RIVAL = b"the rival's\n"
CHOICES = ["mine", "theirs", "both"]


def settled(objects, key, choice, transaction):
    """What a bucket holds once the conflict over this key is settled."""
    copy = {f"{key}.conflict-{transaction}": objects[key]} if choice == "both" else {}
    return objects if choice == "mine" else {**objects, key: digest(RIVAL), **copy}


def publishing(key):
    return lambda request: request.publishes and request.key.endswith(f"/{key}")


@pytest.mark.parametrize("choice", CHOICES)
def test_an_existing_key_holds_the_job_until_the_conflict_is_settled(alice, s3, choice):
    for key in "d/taken", "d/unrelated":
        s3.write(key, RIVAL)
    script = "mkdir d; echo mine >d/taken; echo mine >free"
    assert "d/taken" in alice.job(s3.url, script, status=75).stderr
    assert s3.contents() == {"d/taken": RIVAL, "d/unrelated": RIVAL}
    [row] = listed(alice, s3.url)
    assert row["state"] == "held"
    alice.canny("commit", row["id"], status=75)
    alice.canny("commit", row["id"], f"--on-conflict={choice}")
    ours = {"d/taken": digest(b"mine\n"), "free": digest(b"mine\n"), "d/unrelated": digest(RIVAL)}
    assert objects_in(s3) == settled(ours, "d/taken", choice, row["id"])
    assert_nothing_hidden(s3)


@pytest.mark.parametrize("key, choice", [
    pytest.param(key, choice, marks=[] if (key, choice) in [("b/text", "both"), ("b/large", "mine")]
                 else pytest.mark.long) for key in ["b/text", "b/large", "done"] for choice in CHOICES])
def test_a_key_that_appears_in_mid_commit_is_not_replaced_unasked(alice, s3, proxy, sample_job, key, choice):
    proxy.on(s3_proxy.after(lambda: s3.write(key, RIVAL)), publishing(key))
    assert key in sample_job.start().wait(75).stderr
    [row] = listed(alice, s3.url)
    assert row["state"] == "half_published"
    but_for_the_last = {name: value for name, value in sample_job.objects.items() if name != "done"}
    assert objects_in(s3) == {**but_for_the_last, key: digest(RIVAL)}

    assert alice.canny("rollback", row["id"], status=None).status != 0
    alice.canny("recover", s3.url, status=75)
    assert objects_in(s3) == {**but_for_the_last, key: digest(RIVAL)}
    sample_job.lose_node()
    alice.canny("commit", row["id"], "-t", s3.url, f"--on-conflict={choice}")
    assert objects_in(s3) == settled(sample_job.objects, key, choice, row["id"])
    assert_nothing_hidden(s3)


@ON_ONE_SERVER
@pytest.mark.parametrize("choice", CHOICES)
def test_a_choice_that_the_job_was_given_settles_a_conflict_in_mid_commit(alice, s3, proxy, choice):
    rule = proxy.on(s3_proxy.after(lambda: s3.write("taken", RIVAL)), publishing("taken"))
    receipt = alice.job(s3.url, "echo mine | tee taken >done", f"--on-conflict={choice}", "--json").json()
    assert rule.hits
    assert objects_in(s3) == settled(dict.fromkeys(["taken", "done"], digest(b"mine\n")), "taken", choice,
                                     receipt["id"])
    assert_nothing_hidden(s3)


@ON_ONE_SERVER
@pytest.mark.parametrize("flags", [[], ["--hold"]], ids=["at once", "held"])
def test_the_file_that_was_closed_last_appears_last(alice, s3, proxy, flags):
    """It is neither the first nor the last by name, by creation or by its last write."""
    seen_before = []
    proxy.on(s3_proxy.after(lambda: seen_before.extend(s3.visible())), publishing("m"))
    done = alice.job(s3.url, f"""python3 -c '
open("a", "w").write("text")
with open("m", "wb", buffering=0) as last:
    last.write(b"text")
    for name in "bnopqrstuvwxyz":
        open(name, "w").write("x" * ({MULTIPART_SIZE} if name == "b" else 1))'""", *flags)
    if flags:
        alice.canny("commit", done.stdout.split()[-1])
    assert seen_before == [*"abnopqrstuvwxyz"] and "m" in s3.visible()


@pytest.mark.parametrize("kind", ["data", "log", "manifest"])
def test_a_running_job_whose_hidden_objects_are_deleted_publishes_nothing(alice, s3, kind):
    script = f"echo text >small; head -c {MULTIPART_SIZE} /dev/urandom >large"
    job = start_paused(alice, s3.url, script, "", "--scratch-limit=4M", "--give-up-after=3s")
    wait_for_bytes_in(s3, MULTIPART_SIZE)
    for key in wait_until(lambda: [key for key in s3.hidden() if f"/{kind}" in key]):
        s3.delete(key)
    if job.proceed().wait(None).status == 0:
        # canny still had in memory what these objects held.
        assert kind == "log" and s3.sizes() == {"large": MULTIPART_SIZE, "small": 5} and s3.read("small") == b"text\n"
        return
    assert job.status in (74, 75) and s3.visible() == []
    alice.canny("recover", s3.url, status=None)
    for row in listed(alice, s3.url):
        alice.canny("rollback", row["id"], "-t", s3.url)
    assert (s3.keys(), s3.uploads()) == ([], [])


@pytest.mark.long
def test_a_held_job_that_has_lost_any_one_object_is_not_published_in_part(alice, s3, sample_job):
    for index in itertools.count():
        sample_job.next_round()
        held = hold(alice, s3.url, sample_job.SCRIPT)
        hidden = s3.hidden()
        s3.delete(lost := hidden[index % len(hidden)])
        done = alice.canny("commit", held, "-t", s3.url, status=None)
        assert objects_in(s3) == (sample_job.objects if done.status == 0 else {}), f"without {lost}: {done}"
        assert done.status in (0, 64, 65, 74, 75), done
        # Any other loss damages the manifest, and canny then deletes nothing.
        if "/data" in lost and done.status != 0:
            alice.canny("rollback", held, "-t", s3.url)
            assert_nothing_hidden(s3)
        if index + 1 >= len(hidden):
            break


def test_a_stopped_job_that_was_rolled_back_by_force_publishes_nothing(alice, s3, start_elsewhere):
    owner = start_elsewhere("far", "canny", "run", "-t", s3.url, "--", "sh", "-c",
                            "head -c 1M /dev/urandom >early; read -r _; echo text >late")
    wait_for_bytes_in(s3, 1 << 20)
    signal_all(owner, signal.SIGSTOP)
    assert "may still be running on far" in alice.canny("recover", s3.url, status=75).stdout
    assert "rolled back" in alice.canny("recover", s3.url, "--force").stdout
    signal_all(owner, signal.SIGCONT)
    owner.popen.stdin.write(b"\n")
    assert owner.wait(None).status in (74, 75) and "committed" not in owner.stderr
    assert s3.visible() == []
    # The owner cannot tell a rollback from a purge, so it may have held what it still had.
    for row in listed(alice, s3.url):
        alice.canny("rollback", row["id"], "-t", s3.url)
    assert_nothing_hidden(s3)


@pytest.mark.parametrize("moment", ["before", "during"])
def test_an_owner_that_wakes_after_its_commit_was_taken_over_changes_nothing(alice, s3, proxy, sample_job,
                                                                             start_elsewhere, moment):
    """Its request is under way, and arrives only after another process has ended the transaction."""
    held = hold(alice, s3.url, sample_job.SCRIPT)
    pause = proxy.pause()
    proxy.always(pause, publishing("b/text") if moment == "during" else lambda request: b"attaching" in request.body
                 and request.key.endswith("/manifest"))
    owner = start_elsewhere("far", "canny", "commit", held, "-t", s3.url)
    pause.wait()
    signal_all(owner, signal.SIGSTOP)
    command = ["recover", s3.url] if moment == "during" else ["rollback", held, "-t", s3.url]
    alice.canny(*command, env=s3.env, status=75)
    alice.canny(*command, "--force", env=s3.env)
    proxy.clear()
    signal_all(owner, signal.SIGCONT)
    # An owner that finds all of its objects published may report success.
    assert owner.wait(None).status in ((0, 75) if moment == "during" else (75,)), owner
    assert objects_in(s3) == (sample_job.objects if moment == "during" else {})
    assert_nothing_hidden(s3)
