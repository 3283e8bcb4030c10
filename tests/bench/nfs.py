"""Counts canny's requests on real NFS 4.2 in an emulated machine, and times one flat directory there."""
import argparse
import time

from rig import machine, nfs, rpc_counts

from . import page

DIRECTORIES, FILES = 20, 300
ROUND_TRIP_MS = 50  # This is long enough to outweigh the emulation.
MOUNT = nfs.mount_point(1, "4.2")
RCLONE = "rclone copy -q --config /dev/null --transfers 64 --checkers 64"
UNZIP = 'unzip -qo tree.zip -d "$OUT"'
COUNTED = {"`canny cp`": 'canny cp tree "$OUT"', "`canny run -- unzip`": f'canny run -t "$OUT" -- {UNZIP}',
           "`cp -a`": 'cp -a tree "$OUT"', "`unzip`": UNZIP}
TIMED = {"`canny cp`, against rclone": ('canny cp flat "$MNT/new-canny"', f'{RCLONE} flat "$MNT/new-peer"'),
         "`canny rm -r`, against `rm -r`": ('canny rm -r "$MNT/old-canny"', 'rm -r "$MNT/old-peer"')}


class Guest:
    """Runs shell commands as an ordinary user. $MNT and $BACK are one directory on the client and on the server."""

    def __init__(self, emulated):
        self._machine = emulated
        self._env = {"PATH": f"{machine.installed_prefix()}/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(nfs.LOCAL),
                     "TMPDIR": "/run", "MNT": str(MOUNT), "BACK": str(nfs.EXPORT)}
        self.run('chown 1500 "$BACK" "$HOME"; chmod 1777 /run', user=0)

    def run(self, script, user=1500):
        pid = self._machine.call("start", ["bash", "-ec", f"cd; {script}"], self._env, user, user, [], b"")
        while (result := self._machine.call("poll", pid, 60))[0] is None:
            pass
        if result[0]:
            raise RuntimeError(f"{script} failed: {result[2]}")
        return result[1]

    def requests(self, script):
        def so_far():
            return rpc_counts.parse(self.run("cat /proc/self/mountstats"), MOUNT)
        before = so_far()
        self.run(script)
        return sum((so_far() - before).values())

    def seconds(self, script):
        began = time.monotonic()
        self.run(script)
        return time.monotonic() - began


def count_requests(guest):
    """Returns each command's requests for a new file and for an overwritten one."""
    guest.run(f"""for n in $(seq {FILES}); do
                    d=tree/$((n % {DIRECTORIES})); [ -d $d ] || mkdir -p $d; printf %2000s $n >$d/$n
                  done; zip -qr tree.zip tree""")
    counts = {}
    for index, (title, command) in enumerate(COUNTED.items()):
        guest.run(f'mkdir "$MNT/{index}"')
        counts[title] = [round(guest.requests(f"OUT=$MNT/{index}; {command}") / FILES, 2) for _ in range(2)]
        guest.run(f'diff -r tree "$BACK/{index}/tree"')
    return counts


def count_empty_job(guest):
    guest.run('mkdir "$MNT/empty"')
    return guest.requests('canny run -t "$MNT/empty" -- true')


def time_flat_directory(guest, files):
    """Returns canny's seconds and the other tool's for each kind of work."""
    guest.run(f"""mkdir flat; for n in $(seq {files}); do printf %2000s $n >flat/$n; done
                  cp -r flat "$BACK/old-canny"; cp -r flat "$BACK/old-peer"; ls "$MNT"; rclone version""")
    guest.run(f"tc qdisc add dev link1 root netem delay {ROUND_TRIP_MS}ms limit 100000", user=0)
    seconds = {title: [round(guest.seconds(command), 2) for command in pair] for title, pair in TIMED.items()}
    guest.run("""diff -r flat "$BACK/new-canny"; diff -r flat "$BACK/new-peer"
                 ! ls -A "$BACK" | grep -E "old-|^.canny" """)
    return seconds


def main():
    parser = argparse.ArgumentParser("tests/bench/run nfs", description=__doc__)
    parser.add_argument("--files", type=int, default=500, help="the size of the flat directory")
    parser.add_argument("--publish", action="store_true", help="write the figures into doc/performance.md")
    arguments = parser.parse_args()
    if not machine.in_sandbox():
        machine.restart_in_sandbox()
    with nfs.NfsMachine() as emulated:
        guest = Guest(emulated)
        figures = {"requests": count_requests(guest), "empty_job": count_empty_job(guest),
                   "flat_files": arguments.files, "round_trip_ms": ROUND_TRIP_MS,
                   "flat_seconds": time_flat_directory(guest, arguments.files)}
    print(page.nfs_tables(figures))
    if arguments.publish:
        with page.stored_figures(machine.PROJECT / "doc") as stored:
            stored["nfs"] = figures


if __name__ == "__main__":
    main()
