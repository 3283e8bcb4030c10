"""Runs the same job with local and with shared capture."""
from .commands import Account


class SharedCaptureUser(Account):
    """A user on the cluster, whose jobs are an srun with shared capture on one node."""

    def __init__(self, user):
        vars(self).update(vars(user))

    def start_job(self, target, script, *flags, **options):
        twins = ["--canny-" + flag.removeprefix("--").removeprefix("canny-") for flag in flags]
        return self.start("srun", "--unbuffered", f"--canny-txn={target}", "--canny-capture=shared", *twins,
                          "bash", "-euo", "pipefail", "-c", script, **{"cwd": target, **options})


class LocalCaptureUser(Account):
    def __init__(self, user):
        vars(self).update(vars(user))

    def start_job(self, target, script, *flags, **options):
        return super().start_job(target, script, "--capture=local", *flags, **options)
