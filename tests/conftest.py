"""pytest's options, and its move into the sandbox."""
import signal

import pytest

from rig import machine


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the tests that take minutes")
    parser.addoption("--slurm", action="store_true", help="run only the tests that use Slurm, and all of those")
    parser.addoption("--seeds", metavar="FIRST[:END]", help="run the seeded tests with these seeds")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if not machine.in_sandbox():
        machine.restart_in_sandbox()


def pytest_configure():
    """Under `nohup` or `&`, the jobs would inherit ignored signals. They do not inherit a handler."""
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    """Gives each worker of `pytest -n` a sandbox of its own."""
    for spec in specs:
        spec.python = f"{machine.RIG / 'sandbox'} /usr/bin/python3"


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("seeds"):
        first, _, end = (metafunc.config.getoption("seeds") or f"0:{marker.args[0]}").partition(":")
        metafunc.parametrize("seed", range(int(first), int(end or int(first) + 1)))


def pytest_collection_modifyitems(config, items):
    # A group is one worker's, and takes long. If it began late, the other workers would end first and stand idle.
    items.sort(key=lambda item: not item.get_closest_marker("xdist_group"))

    def is_wanted(item):
        if item.get_closest_marker("long") and not config.getoption("long"):
            return False
        if item.get_closest_marker("deployed"):
            return config.getoption("slurm")
        return "slurm" in item.fixturenames or not config.getoption("slurm")
    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
