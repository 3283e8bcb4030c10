"""What a test does when the machine lacks something."""
import os
import shutil

import pytest


def require(*programs):
    """Skips the test if a program is missing. In CI that is a failure."""
    for program in programs:
        if not shutil.which(program):
            outcome = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            outcome(f"{program} is not installed; scripts/install-packages installs it")
