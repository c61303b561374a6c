"""Reads Gradwire's messages as docs/protocol.md describes them, with flatc and given schemas."""

import base64
import json
import struct
import subprocess
import tempfile
import zlib
from pathlib import Path

from support import TIMEOUT

OWN_FRAME_BYTES = 8192


def to_text(data):
    return base64.b64encode(zlib.compress(data, 9)).decode()


def from_text(text):
    return zlib.decompress(base64.b64decode(text))


def decode(schemas, table, buffers):
    """Each buffer's fields as JSON has them. `table` is such as "frame.Header"."""
    schema, root = table.split(".")
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.bin") for number in range(len(buffers))]
        for file, data in zip(files, buffers, strict=True):
            file.write_bytes(data)
        flags = ["--json", "--strict-json", "--defaults-json", "--raw-binary", "-o", folder]
        source = ["--root-type", f"gradwire.fb.{root}", schemas / f"{schema}.fbs"]
        subprocess.run(["flatc", *flags, *source, "--", *files], check=True, timeout=TIMEOUT)
        return [json.loads(file.with_suffix(".json").read_text()) for file in files]


def entries(header, frames):
    """The header's entries, each with its `head` and its `piece` from the other frames."""
    found = [dict(entry) for entry in header.get("entries", [])]
    small = [each["piece_bytes"] < OWN_FRAME_BYTES for each in found]
    own = frames[len(frames) - small.count(False) :]
    packed = frames[1] if len(frames) > 1 + len(own) else b""
    for entry, is_small in zip(found, small, strict=True):
        entry["head"], packed = packed[: entry["head_bytes"]], packed[entry["head_bytes"] :]
        if is_small:
            entry["piece"], packed = packed[: entry["piece_bytes"]], packed[entry["piece_bytes"] :]
        else:
            entry["piece"] = own.pop(0)
    return found


def field_at(data, *path, start=0):
    """Where a field is, or None. `path` has its number, after those of the tables that hold it."""
    at = start
    for number in path:
        table = at + struct.unpack_from("<I", data, at)[0]
        fields = table - struct.unpack_from("<i", data, table)[0]
        if 4 + 2 * number >= struct.unpack_from("<H", data, fields)[0]:
            return None
        if not (offset := struct.unpack_from("<H", data, fields + 4 + 2 * number)[0]):
            return None
        at = table + offset
    return at
