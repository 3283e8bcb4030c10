"""Builds archives member by member, including ones that no well-behaved program would write."""
import bz2
import io
import struct
import tarfile
import zlib

DOS, UNIX = 0, 3
UTF8_FLAG, TRAILING_SIZES_FLAG = 1 << 11, 1 << 3


def member(name, data=b"", **fields):
    """A tar member: a regular file, unless the fields, which are TarInfo's, say otherwise."""
    info = tarfile.TarInfo(name)
    for field, value in {"size": len(data), "mtime": 1_000_000_000, **fields}.items():
        setattr(info, field, value)
    return info, data


def directory(name, mode=0o755, **fields):
    return member(name, type=tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, text):
    return member(name, type=tarfile.SYMTYPE, linkname=str(text))


def hard_link(name, original):
    return member(name, type=tarfile.LNKTYPE, linkname=str(original))


def pax_header(kind, **records):
    """A pax header as a member of its own. Its kind is "g" for all later members, or "x" for the next one."""
    lines = [f" {keyword}={value}\n".encode() for keyword, value in records.items()]
    return member("pax", b"".join(b"%07d" % (7 + len(line)) + line for line in lines), type=kind.encode())


def with_mode_field(archive, field):
    """Overwrites the mode in the first header of a tar, because tarfile would drop its high bits."""
    header = archive[:100] + field + archive[108:148] + b" " * 8 + archive[156:512]
    return header[:148] + b"%06o\0" % sum(header) + header[155:] + archive[512:]


def tar_of(*members, dialect=tarfile.GNU_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=dialect) as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


class ZipMember:
    """The name is bytes. The data is compressed under methods 8 and 12, and stored as it is under any other.

    The spare bytes count as compressed data. The gap follows the member, and does not belong to it.
    """

    def __init__(self, name, data=b"", system=UNIX, mode=0o100644, dos_attributes=0, flags=0, method=0, extra=b"",
                 spare=b"", gap=b"", checksum=None):
        self.name, self.system, self.flags, self.method, self.extra = name, system, flags, method, extra
        self.attributes = (mode << 16 if system == UNIX else 0) | dos_attributes
        packed = zlib.compress(data)[2:-4] if method == 8 else bz2.compress(data) if method == 12 else data
        self.packed = packed + spare
        self.sums = (zlib.crc32(data) if checksum is None else checksum, len(self.packed), len(data))
        self.gap = gap

    def _fields(self, sums, extra):
        return struct.pack("<5H3I2H", 45, self.flags, self.method, 0x6000, 0x5021, *sums, len(self.name), len(extra))

    def local(self):
        if not self.flags & TRAILING_SIZES_FLAG:
            return b"PK\3\4" + self._fields(self.sums, self.extra) + self.name + self.extra + self.packed
        extra = struct.pack("<2H2Q", 1, 16, 0, 0)
        return (b"PK\3\4" + self._fields((0, 0xffffffff, 0xffffffff), extra) + self.name + extra + self.packed
                + b"PK\7\x08" + struct.pack("<I2Q", *self.sums))

    def central(self, offset):
        sums, extra = self.sums, self.extra
        if self.flags & TRAILING_SIZES_FLAG:
            sums, extra = (sums[0], 0xffffffff, 0xffffffff), struct.pack("<2H2Q", 1, 16, sums[2], sums[1])
        return (b"PK\1\2" + bytes([45, self.system]) + self._fields(sums, extra)
                + struct.pack("<3H2I", 0, 0, 0, self.attributes, offset) + self.name + extra)


def zip_of(*members, comment=b"", overlapping=False, order=1, prefix=b""):
    """An order of -1 lists the members backwards in the directory."""
    body, listed = prefix, []
    for entry in members:
        listed.append(entry.central(0 if overlapping else len(body)))
        body += entry.local() + entry.gap
    records = b"".join(listed[::order])
    end = struct.pack("<4H2IH", 0, 0, len(members), len(members), len(records), len(body), len(comment))
    return body + records + b"PK\5\6" + end + comment


def unicode_path(stored_name, name):
    """Info-ZIP's extra field with a name's Unicode spelling."""
    field = struct.pack("<BI", 1, zlib.crc32(stored_name)) + name.encode()
    return struct.pack("<2H", 0x7075, len(field)) + field


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 0x10]) + data[position:][1:]
