"""Snapshots of directory trees, for comparing what two runs left."""
import errno
import hashlib
import os
import stat

BLOCK = 4096
ASPECTS = ("type", "mode", "owner", "group", "content", "holes", "links", "xattrs")


def snapshot(top, times=False, ignore=()):
    """Maps each path below `top`, as bytes, to its ASPECTS less those to ignore. b"." is `top` itself."""
    top = os.fsencode(top)
    statuses = dict(_walk(top))
    names_of_inode = {}
    for name, status in statuses.items():
        names_of_inode.setdefault(status.st_ino, []).append(name)
    tree = {}
    for name, status in statuses.items():
        entry = _describe(os.path.join(top, name), status)
        if not stat.S_ISDIR(status.st_mode):
            entry["links"] = (status.st_nlink, sorted(names_of_inode[status.st_ino]))
        if times:
            entry["mtime"] = status.st_mtime_ns
        tree[name] = {aspect: value for aspect, value in entry.items() if aspect not in ignore}
    return tree


def differences(actual, expected):
    """One line for each way in which two snapshots differ."""
    lines = [f"unexpected {name!r}" for name in sorted(actual.keys() - expected.keys())]
    lines += [f"missing {name!r}" for name in sorted(expected.keys() - actual.keys())]
    for name in sorted(actual.keys() & expected.keys()):
        lines += [f"{name!r}: {aspect} is {actual[name].get(aspect)}, not {value}"
                  for aspect, value in expected[name].items() if actual[name].get(aspect) != value]
    return lines


def assert_same_tree(actual, expected, **options):
    """Each is a directory or a snapshot. The options are those of snapshot()."""
    trees = (tree if isinstance(tree, dict) else snapshot(tree, **options) for tree in (actual, expected))
    found = differences(*trees)
    assert not found, f"{len(found)} differences:\n" + "\n".join(found[:30])


def names(top):
    """Every path below `top`, sorted, as text."""
    return sorted(os.fsdecode(name) for name, _ in _walk(os.fsencode(top)) if name != b".")


def litter(top):
    """The paths below `top` that have one of canny's hidden names."""
    return [name for name in names(top) if os.path.basename(name).startswith(".canny-")]


def data_extents(fd):
    extents, end = [], 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return extents
        end = os.lseek(fd, start, os.SEEK_HOLE)
        extents.append((start, end))


def _walk(top):
    yield b".", os.stat(top)
    pending = [b""]
    while pending:
        directory = pending.pop()
        for name in os.listdir(os.path.join(top, directory)):
            path = os.path.join(directory, name)
            status = os.lstat(os.path.join(top, path))
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                pending.append(path)


def _describe(path, status):
    entry = {"type": stat.filemode(status.st_mode)[0], "mode": oct(stat.S_IMODE(status.st_mode)),
             "owner": status.st_uid, "group": status.st_gid, "xattrs": _xattrs(path)}
    if stat.S_ISLNK(status.st_mode):
        entry["content"] = os.readlink(path)
    elif stat.S_ISREG(status.st_mode):
        with open(path, "rb") as file:
            extents = data_extents(file.fileno())
            entry["content"] = (status.st_size, _digest(file.fileno(), extents))
        edges = [0, *(edge for extent in extents for edge in extent), status.st_size]
        entry["holes"] = [(start, end) for start, end in zip(edges[::2], edges[1::2]) if start < end]
    return entry


def _digest(fd, extents):
    """Covers the blocks that are not all zeros, so it does not depend on the holes and need not read them."""
    digest = hashlib.sha1()
    for start, end in extents:
        for offset in range(start - start % BLOCK, end, BLOCK):
            if block := os.pread(fd, BLOCK, offset).rstrip(b"\0"):
                digest.update(b"%d %d " % (offset, len(block)) + block)
    return digest.hexdigest()[:16]


def _xattrs(path):
    try:
        return {name: os.getxattr(path, name, follow_symlinks=False)
                for name in sorted(os.listxattr(path, follow_symlinks=False))}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
