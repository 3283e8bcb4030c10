"""A command on a terminal of its own."""
import os
import pty
import select

from rig.machine import wait_until


class Terminal:
    def __init__(self, user, *command, **options):
        self._master, slave = pty.openpty()
        self._screen = b""
        on_terminal = ["setsid", "--ctty", "--wait", "sh", "-c", 'exec "$@" >&0 2>&0', "terminal"]
        self.process = user.start(*on_terminal, *command, stdin=slave, **options)
        self._slave = slave

    def type(self, text):
        os.write(self._master, text.encode())

    def wait_for(self, text):
        def appeared():
            while select.select([self._master], [], [], 0)[0]:
                self._screen += os.read(self._master, 1 << 16)
            return text.encode() in self._screen
        try:
            wait_until(appeared)
        except TimeoutError:
            raise AssertionError(f"{text!r} is not in {self._screen!r}") from None

    def hang_up(self):
        """Closes the terminal, as a dropped connection does."""
        os.close(self._master)
        self._master = os.open(os.devnull, os.O_RDONLY)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._master)
        os.close(self._slave)
