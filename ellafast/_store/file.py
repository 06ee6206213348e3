"""The file itself: a JSON header and arrays, each under a checksum, written atomically."""

import contextlib
import json
import math
import os
import shutil
import struct
from typing import Any, BinaryIO

import numpy as np

from .._runtime.imports import IMPORTING
from .._runtime.memory import zeros

FORMAT = 3
_MAGIC = b"\x89ELLA\r\n\x1a"
_OPENING = struct.Struct("<8sIQ")  # magic, format, bytes in the header
_CHECKSUM = struct.Struct("<I")
_DTYPES = ("<f8", "<i8")
_PIECE = 1 << 19  # bytes; a piece is still in the cache for its checks


def check_format(version: Any) -> None:
    if version not in range(1, FORMAT + 1):
        age = "newer than this release of ellafast, so upgrade it" if version > FORMAT else "not known"
        raise ValueError(f"its format version {version} is {age} (this release reads formats 1 to {FORMAT})")


def _crc32(data: Any, earlier: int = 0) -> int:
    with IMPORTING:
        try:  # the same checksum as zlib's, several times as fast
            from zlib_ng.zlib_ng import crc32
        except ImportError:
            from zlib import crc32  # type: ignore[assignment, unused-ignore]
    return crc32(data, earlier)


def _is_finite(numbers: np.ndarray) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.isfinite(np.einsum("i->", numbers)) or np.isfinite(numbers).all())


def _pieces(array: np.ndarray) -> list[memoryview]:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return [data[start : start + _PIECE] for start in range(0, len(data), _PIECE)]


def _write_to(file: BinaryIO, description: Any, arrays: dict[str, np.ndarray]) -> None:
    listing = [{"name": name, "dtype": array.dtype.str, "shape": array.shape} for name, array in arrays.items()]
    header = json.dumps({"model": description, "arrays": listing}, allow_nan=False, separators=(",", ":")).encode()
    opening = _OPENING.pack(_MAGIC, FORMAT, len(header)) + header
    file.write(opening + _CHECKSUM.pack(_crc32(opening)))
    for name, array in arrays.items():
        checksum = 0
        for piece in _pieces(array):
            if not _is_finite(np.frombuffer(piece, array.dtype)):
                raise ValueError(f"cannot save the model: its array {name!r} is not finite")
            checksum = _crc32(piece, checksum)
            file.write(piece)
        file.write(_CHECKSUM.pack(checksum))


def write_file(path: Any, description: Any, arrays: dict[str, np.ndarray]) -> None:
    """Write beside `path`, sync, and rename: at any moment `path` is the old file or the new one."""
    path = os.path.realpath(os.fsdecode(path))
    folder, name = os.path.split(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"cannot save to {path}: it is not a regular file")
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"cannot save to {path}: its folder does not exist")
    draft = os.path.join(folder, f".{name[:40]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(path, draft)
            _write_to(file, description, arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
    with contextlib.suppress(OSError):  # Windows and some file systems cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _verify(file: BinaryIO, checksum: int, part: str) -> None:
    if file.read(_CHECKSUM.size) != _CHECKSUM.pack(checksum):
        raise ValueError(f"it is damaged: the checksum of {part} is wrong")


def _array_bytes(entry: dict[str, Any], most: int) -> int:
    shape = entry["shape"]
    if (
        entry["dtype"] not in _DTYPES
        or len(shape) not in (1, 2)
        or not all(type(n) is int and 0 <= n <= most for n in shape)
    ):
        raise ValueError(f"its array {entry['name']!r} has an invalid shape or type")
    return 8 * math.prod(shape) + _CHECKSUM.size


def read_file(file: BinaryIO) -> tuple[int, Any, dict[str, np.ndarray]]:
    """The format version, the description and the arrays. Nothing is allocated that is larger than the file."""
    size, opening = os.fstat(file.fileno()).st_size, file.read(_OPENING.size)
    if not opening.startswith(_MAGIC):
        raise ValueError("it is not an ellafast model file" if opening else "it is empty")
    _, version, length = _OPENING.unpack(opening.ljust(_OPENING.size, b"\xff"))
    left = size - _OPENING.size - length - _CHECKSUM.size
    if len(opening) == _OPENING.size:
        check_format(version)
    if left < 0:
        raise ValueError("it is truncated or damaged: its header runs past its end")
    text = file.read(length)
    _verify(file, _crc32(opening + text), "its header")
    header = json.loads(text)
    listed = sum(_array_bytes(entry, 2**40) for entry in header["arrays"])
    if listed != left:
        raise ValueError(f"it is {'truncated' if listed > left else 'too long'}: {left} bytes of arrays, not {listed}")
    arrays = {}
    for entry in header["arrays"]:
        array, checksum, finite = zeros(tuple(entry["shape"]), np.dtype(entry["dtype"])), 0, True
        for piece in _pieces(array):
            file.readinto(piece)  # type: ignore[attr-defined]
            checksum = _crc32(piece, checksum)
            finite &= _is_finite(np.frombuffer(piece, array.dtype))
        _verify(file, checksum, f"its array {entry['name']!r}")
        if not finite:
            raise ValueError(f"its array {entry['name']!r} is not finite")
        arrays[entry["name"]] = array
    return version, header["model"], arrays
