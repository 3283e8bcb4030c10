"""Prints random operations, most of which succeed: it performs each in the working directory as it goes.

usage: python3 -m model.generate SEED COUNT TRAIT...
  moves        entries move between directories
  inheritance  setgid directories and default ACLs; what a moved entry inherits is not promised, so not with `moves`
  xattrs       extended attributes and ACLs
  checkpoints
  pauses       many, and long enough for what came before to ship
  large        only the contents of a few files, of several MiB
  local        what could mislead the survey of local capture: unreadable modes, changes that keep the size and the
               times, and lost events
"""
import os
import random
import stat
import sys

from .perform import Performer

NAMES = ["a", "b", "c", "d", "e", "f g", "\udcff\n"]
FILE_MODES = [0o644, 0o644, 0o666, 0o755, 0o600, 0o444, 0o400, 0o4755, 0o2775]
DIRECTORY_MODES = [0o755, 0o755, 0o777, 0o700, 0o555, 0o1777]
OPEN_FLAGS = ["RDONLY", "RDWR", "RDWR", "RDWR", "WRONLY APPEND", "RDWR TRUNC", "RDWR CREAT", "RDWR CREAT EXCL"]
IDS = [-1, 0, 61001, 61002]


class Generator:
    def __init__(self, seed, traits):
        self.random = random.Random(f"{seed} {traits} {os.getuid()}")
        self.pick = self.random.choice
        self.traits = traits
        self.entries = {}

    def scan(self, directory="."):
        """Notes the type of each entry that can be reached."""
        try:
            for name in sorted(os.listdir(directory)):
                path = os.path.normpath(f"{directory}/{name}")
                self.entries[path] = stat.filemode(os.lstat(path).st_mode)[0]
                if self.entries[path] == "d":
                    self.scan(path)
        except PermissionError:
            pass

    def entry(self, types="-dlps"):
        """Now and then of another type, for the errors."""
        fitting = [path for path, kind in self.entries.items() if kind in types or self.random.random() < 0.02]
        return self.pick(fitting or NAMES)

    def file(self):
        return self.slot() if self.random.random() < 0.3 else self.entry("-")

    def slot(self):
        return self.random.randrange(3)

    def directory(self):
        return self.pick([".", *(path for path, kind in self.entries.items() if kind == "d" and len(path) < 60)])

    def new_name(self, directory=None):
        name = "n" * 256 if self.random.random() < 0.01 else self.pick(NAMES)
        return os.path.normpath(f"{directory or self.directory()}/{name}")

    def source_and_destination(self, types, existing):
        source = self.entry(types)
        directory = self.directory() if "moves" in self.traits else os.path.dirname(source) or "."
        neighbours = [path for path in self.entries if (os.path.dirname(path) or ".") == directory]
        return source, self.pick(neighbours) if existing and neighbours else self.new_name(directory)

    def size(self):
        limits = [9000, 1 << 20, 4 << 20] if "large" in self.traits else [10, 300, 9000, 9000, 70_000, 1_500_000]
        size = self.random.randrange(self.pick(limits))
        return size - size % 4096 if self.random.random() < 0.3 else size

    def data(self):
        return self.size() or 1, self.random.randrange(1000)

    def directory_mode(self):
        return self.pick(DIRECTORY_MODES + [0o2775] * 3 * ("inheritance" in self.traits))

    def content_choices(self):
        return [
            (6, lambda: ("write", self.file(), self.size(), *self.data())),
            (3, lambda: ("append", self.entry("-"), *self.data())),
            (3, lambda: ("truncate", self.file(), self.size())),
            (2, lambda: ("punch", self.file(), self.size(), self.size() or 1)),
            (1, lambda: ("allocate", self.file(), self.size(), self.size() or 1)),
            (2, lambda: ("map_write", self.file(), self.size(), *self.data(), self.pick(["close", "flush", "keep"]))),
            (1, lambda: ("copy_range", self.file(), self.size(), self.size() or 1, self.file(), self.size())),
            (5, lambda: ("read", self.file(), self.pick([0, self.size()]), 8 << 20)),
            (1, lambda: ("read_sparsely", self.file())),
            (1, lambda: ("fsync", self.file())),
            (4, lambda: ("open", self.slot(), self.entry("-"), self.pick(OPEN_FLAGS))),
            (1, lambda: ("close", self.slot())),
            (2, lambda: ("stat", self.file())),
            (1.5, lambda: ("pause", self.pick([0.002, 0.02, 0.15]))),
            (4 * ("pauses" in self.traits), lambda: ("pause", 0.13)),
            (1 * ("checkpoints" in self.traits), lambda: ("checkpoint",))]

    def name_choices(self):
        return [
            (9, lambda: ("create", self.new_name(), self.pick(FILE_MODES), self.size(), self.random.randrange(1000))),
            (1, lambda: ("open", self.slot(), self.new_name(), "RDWR CREAT")),
            (6, lambda: ("mkdir", self.new_name(), self.directory_mode())),
            (0.5, lambda: (self.pick(["mkfifo", "bind"]), self.new_name())),
            (2, lambda: ("symlink", self.pick(NAMES), self.new_name())),
            (4, lambda: ("link", *self.source_and_destination("-l", existing=False))),
            (4, lambda: ("unlink", self.entry("-lps"))),
            (2, lambda: ("rmdir", self.entry("d"))),
            (0.7, lambda: ("remove_tree", self.entry("d"))),
            (8, lambda: ("rename", *self.source_and_destination(self.pick(["d", "-lps"]), existing=False),
                         self.pick(["replace", "replace", "no_replace"]))),
            (5, lambda: ("rename", *self.source_and_destination("-dlps", existing=True),
                         self.pick(["replace", "exchange"]))),
            (2, lambda: ("list", self.directory())),
            (0.3, lambda: ("remove_while_listing", self.directory())),
            (0.5, lambda: ("build_and_run", self.new_name(), self.random.randrange(9))),
            (1, lambda: ("readlink", self.entry("l"))),
            (1, lambda: ("same_inode", self.entry("-"), self.entry("-")))]

    def chmod_of_file(self):
        """It may meet a directory, and one that a checkpoint has closed stays so until the next."""
        file, mode = self.file(), self.pick(FILE_MODES)
        return "chmod", file, mode | (0o500 if isinstance(file, str) and os.path.isdir(file) else 0)

    def attribute_choices(self):
        xattrs = "xattrs" in self.traits
        keys = ["user.a", "user.b"]
        acls = ["access", "default"] if "inheritance" in self.traits else ["access"]
        return [
            (2, self.chmod_of_file),
            (2, lambda: ("chmod", self.entry("d"), self.directory_mode())),
            (2 * (os.getuid() == 0), lambda: ("chown", self.entry(), self.pick(IDS), self.pick(IDS))),
            (3, lambda: ("utime", self.entry(), self.random.randrange(11 * 10**17, 12 * 10**17))),
            (0.5, lambda: ("umask", self.pick([0, 0o022, 0o027, 0o077]))),
            (3, lambda: ("stat", self.entry())),
            (1, lambda: ("access", self.entry())),
            (1, lambda: ("flock", self.file())),
            (2, lambda: ("lock_range", self.file(), self.pick(["RDLCK", "WRLCK", "UNLCK"]), self.size(), self.size())),
            (3 * xattrs, lambda: ("set_xattr", self.entry("-d"), self.pick(keys), self.pick([b"", b"x", b"\0\xff"]),
                                  self.pick([0, 0, os.XATTR_CREATE, os.XATTR_REPLACE]))),
            (1 * xattrs, lambda: ("remove_xattr", self.entry("-d"),
                                  self.pick(keys + [f"system.posix_acl_{kind}" for kind in acls]))),
            (2 * xattrs, lambda: ("set_acl", self.entry(self.pick(["d", "-d"])), self.pick(acls), self.pick([4, 7]))),
            (2 * xattrs, lambda: ("xattrs", self.entry("-d")))]

    def survey_choices(self):
        return [
            (4, lambda: ("rewrite_within_tick", self.entry("-"), self.random.randrange(1000))),
            (4, lambda: ("store_again", self.random.randrange(1000))),
            (2, lambda: ("map_write", self.file(), self.size(), *self.data(), "keep")),
            (2, lambda: ("recreate", self.entry("-"), self.random.randrange(1000))),
            (0.7, lambda: ("lose_events",)),
            (1, lambda: ("chmod", self.entry("-d"), self.pick([0, 0o200, 0o300])))]

    def operations(self, count):
        choices = self.content_choices() + self.survey_choices() * ("local" in self.traits)
        if "large" in self.traits:
            choices.append((2, lambda: ("create", self.pick(NAMES[:2]), 0o644, *self.data())))
        else:
            choices += self.name_choices() + self.attribute_choices()
        weights, makers = zip(*choices)
        performer = Performer("plain")
        self.scan()
        for _ in range(count):
            yield (operation := self.random.choices(makers, weights)[0]())
            performer.perform(operation)
            self.entries.clear()
            self.scan()
        for path, kind in self.entries.items():
            yield "stat", path
            yield {"d": ("list", path), "-": ("read", path, 0, 64 << 20)}.get(kind, ("readlink", path))


if __name__ == "__main__":
    print(ascii(list(Generator(int(sys.argv[1]), sys.argv[3:]).operations(int(sys.argv[2])))))
