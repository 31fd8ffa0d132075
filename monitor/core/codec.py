"""Turns models and snapshots into bytes and back.

A value is stored as a zip of one JSON document and the members that it refers to: NumPy arrays as .npy, frames as Arrow
IPC, and bytes as they are. Nothing is pickled, so reading a file runs no code.
"""

import io
import json
import zipfile
from typing import IO, Any, TypeVar

import msgspec
import numpy as np
import polars as pl
from numpy.lib import format as npy

T = TypeVar("T")
_MEMBER = "§member"


class Damaged(Exception):
    """The bytes are not what `dumps` wrote."""


def keeps_changing(part: str) -> bool:
    """Returns whether a snapshot's part must be written each time. Any other name always means the same bytes."""
    return part.endswith("state")


def dumps(value: object, *, compress: bool = False) -> bytes:
    """Returns the bytes that `dump` would write."""
    dump(value, buffer := io.BytesIO(), compress=compress)
    return buffer.getvalue()


def dump(value: object, to: IO[bytes], *, compress: bool = False) -> None:
    """Writes JSON values, msgspec structs, dataclasses, bytes, NumPy arrays and Polars frames, nested at will."""
    with zipfile.ZipFile(to, "w") as archive:

        def member(name: str) -> IO[bytes]:
            entry = zipfile.ZipInfo(name)  # it has a fixed date, so equal values give equal bytes
            entry.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            return archive.open(entry, "w")

        def refer(part: object) -> object:
            if isinstance(part, np.generic):
                return part.item()
            if isinstance(part, np.ndarray):
                with member(name := f"{len(archive.filelist)}.npy") as file:
                    # What np.save writes, without its copy.
                    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(part))
                    file.write(part.ravel("A").view(np.uint8).data)
            elif isinstance(part, pl.DataFrame):
                with member(name := f"{len(archive.filelist)}.arrow") as file:
                    file.write(part.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getbuffer())
            elif isinstance(part, bytes):
                with member(name := f"{len(archive.filelist)}.bin") as file:
                    file.write(part)
            else:
                raise TypeError(f"cannot store a {type(part).__name__}")
            return {_MEMBER: name}

        tree = msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=refer)
        text = json.dumps(tree, default=refer)
        with member("data.json") as file:
            file.write(text.encode())


def loads(data: bytes) -> Any:
    """Returns the plain tree of a stored value, in which structs are dicts and tuples are lists."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:

            def resolve(node: dict[str, Any]) -> object:
                if _MEMBER not in node:
                    return node
                name = node[_MEMBER]
                with archive.open(name) as member:
                    if name.endswith(".npy"):
                        return npy.read_array(member, allow_pickle=False)
                    return pl.read_ipc(member.read()) if name.endswith(".arrow") else member.read()

            return json.loads(archive.read("data.json"), object_hook=resolve)
    except Exception as error:  # zip, zlib, JSON, NumPy and Arrow each have errors of their own
        raise Damaged(str(error)) from error


def packed(frame: pl.DataFrame) -> bytes:
    """Compresses a frame, to less than half for measurements. Equal frames give equal bytes."""
    return frame.rechunk().write_ipc(None, compression="zstd", compat_level=pl.CompatLevel.oldest()).getvalue()


def unpacked(data: bytes) -> pl.DataFrame:
    """Undoes `packed`."""
    return pl.read_ipc(data)


def typed(tree: object, kind: type[T]) -> T:
    """Converts a plain tree to this type. It raises Damaged if the tree does not fit."""
    try:
        return msgspec.convert(tree, kind, builtin_types=(bytes,), str_keys=True, dec_hook=lambda _, part: part)
    except msgspec.ValidationError as error:
        raise Damaged(str(error)) from error
