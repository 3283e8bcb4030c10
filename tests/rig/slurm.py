"""A real Slurm: munged, slurmctld and the nodes n1 and n2, in namespaces of their own."""
from pathlib import Path

from .machine import RIG, Service, new_directory, wait_until


class Slurm(Service):
    """Mounts that the sandbox makes later reach the nodes too. `scratch` differs on each node."""

    def __init__(self, plugstack="", extra_conf=""):
        top = new_directory("slurm")
        self.scratch = top / "scratch"
        self.plugstack = top / "plugstack.conf"
        self.env = {"SLURM_CONF": str(top / "slurm.conf")}
        unshare = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--pid", "--mount-proc",
                   "--propagation", "slave", "--fork", "--kill-child"]
        # The nodes' namespaces hang off this one, so it must pass on the mounts that it receives.
        share = ["sh", "-ec", 'mount --make-rshared /; exec "$@"', "share"]
        super().__init__(top, [*unshare, *share, RIG / "slurm-serve", top],
                         {"PLUGSTACK": plugstack, "EXTRA_CONF": extra_conf})
        self.init = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().strip()
        # Put before a command, this runs it on the cluster's login node.
        self.enter = ["nsenter", "--target", self.init, "--net", "--pid", "--mount"]

    def on_node(self, node):
        """Put before a command, this runs it as root among one node's mounts."""
        slurmd = (self.directory / node / "slurmd.pid").read_text().strip()
        return [*self.enter, "nsenter", "--mount", "--target", slurmd]

    def stop(self):
        super().stop()
        if init := getattr(self, "init", None):
            wait_until(lambda: not Path("/proc", init).exists(), what="Slurm to end")
