"""Reads how many requests an NFS client has sent."""
import collections
import re


def parse(mountstats, mount_point):
    """Returns the count of each kind of request on one mount, from the text of /proc/self/mountstats."""
    section = mountstats.split(f" mounted on {mount_point} with fstype nfs")[1].split("\ndevice ")[0]
    lines = re.findall(r"^\s*([A-Z_]+): (\d+)", section, re.MULTILINE)
    counts = collections.Counter({name: int(count) for name, count in lines})
    # The client renews its lease with these when it is idle, so their number depends on the clock.
    del counts["SEQUENCE"]
    return counts
