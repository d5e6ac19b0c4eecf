"""TIFF's directory of tags (TIFF 6.0, section 2), which is also the form of EXIF.

Values are carried as bytes beside their type. Pillow guesses types anew on writing, and garbles accented text.
"""

import os
import struct
from collections.abc import Container
from typing import BinaryIO

import numpy as np
from PIL.ExifTags import IFD, Base

Value = tuple[int, bytes]  # a field type, and its values in little-endian order
type Tags = dict[int, Value | Tags]

BYTE, SHORT, LONG, RATIONAL, UNDEFINED = 1, 3, 4, 5, 7
_WORD_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 1, 7: 1, 8: 2, 9: 4, 10: 4, 11: 4, 12: 8, 129: 1}
_SUBDIRECTORIES = (IFD.Exif, IFD.GPSInfo)
_UTF_16 = b"UNICODE\0"


def numbers(type: int, *values: int) -> Value:
    return type, np.array(values, f"<u{_WORD_BYTES[type]}").tobytes()


def read(file: BinaryIO, wanted: Container[int], start: int | None = None) -> Tags:
    """The wanted tags of the first directory, or of the one at `start`. As in a viewer, damaged ones are absent."""
    end = file.seek(0, os.SEEK_END)

    def at(offset: int, length: int) -> bytes:
        if offset + length > end:
            return b""
        file.seek(offset)
        return file.read(length)

    def number(data: bytes) -> int:
        return int.from_bytes(data, "big" if big_endian else "little")

    def directory(offset: int, main: bool) -> Tags:
        tags: Tags = {}
        size, first = 4 + 2 * width, offset + (8 if width == 8 else 2)
        for index in range(min(number(at(offset, first - offset)), 2**16)):
            entry = at(first + index * size, size)
            code, type, count, field = number(entry[:2]), number(entry[2:4]), number(entry[4:-width]), entry[-width:]
            if code == IFD.Interop or (main and code not in wanted):
                continue
            if code in _SUBDIRECTORIES:
                if main and (inner := directory(number(field[:4] if type in (LONG, 13) else field), main=False)):
                    tags[code] = inner
            elif type in _WORD_BYTES:
                length = count * _bytes_each(type)
                if data := field[:length] if length <= width else at(number(field), length):
                    tags[code] = type, _swapped(code, type, data) if big_endian else data
        return tags

    header = at(0, 4)
    if header[:2] not in (b"II", b"MM"):
        return {}
    big_endian, width = header[:2] == b"MM", 8 if 43 in header[2:] else 4  # 43 marks BigTIFF
    return directory(start or number(at(width, width)), main=True)


def pack(tags: Tags) -> bytes:
    """A little-endian header and its directory. The length does not depend on the numbers that the tags hold."""
    return b"II*\0\x08\0\0\0" + _packed(tags, 8)


def _packed(tags: Tags, start: int) -> bytes:
    entries, values = b"", b""
    for code, value in sorted(tags.items()):
        offset = start + 6 + 12 * len(tags) + len(values)
        if isinstance(value, dict):
            entries += struct.pack("<HHII", code, LONG, 1, offset)
            values += _packed(value, offset)
            continue
        type, data = value
        inline = len(data) <= 4
        field = data if inline else struct.pack("<I", offset)
        entries += struct.pack("<HHI4s", code, type, len(data) // _bytes_each(type), field)
        values += b"" if inline else data + bytes(len(data) % 2)
    return struct.pack("<H", len(tags)) + entries + bytes(4) + values


def _bytes_each(type: int) -> int:
    return _WORD_BYTES[type] * (2 if type in (RATIONAL, 10) else 1)


def _swapped(code: int, type: int, data: bytes) -> bytes:
    if code == Base.UserComment and data.startswith(_UTF_16) and len(data) % 2 == 0:
        return _UTF_16 + np.frombuffer(data, "u2", offset=len(_UTF_16)).byteswap().tobytes()
    if code == Base.IPTCNAA:  # bytes, which Photoshop labels as LONG
        return data
    return np.frombuffer(data, f"u{_WORD_BYTES[type]}").byteswap().tobytes()
