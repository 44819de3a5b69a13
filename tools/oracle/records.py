"""The records in which recorded cases are kept, and in which dump_tensors answers.

Each is an index and a size (32 bits each), and that many bytes. An index is that of a tensor, or
one of the negative numbers below.
"""

import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

REFUSAL, NAME, MODEL, RUN = -4, -3, -2, -1
TOLERANCE = 1e-5


def record(index: int, contents: bytes = b"") -> bytes:
    """One record."""
    return struct.pack("<ii", index, len(contents)) + contents


def run_carina(
    command: list[Path], runs: list[list[Array]]
) -> Iterator[dict[int, tuple[bytes, bytes]]]:
    """For each inference, the name and bytes of each tensor by index. See dump_tensors.cpp."""
    inputs = b"".join(value.tobytes() for values in runs for value in values)
    done = subprocess.run(command, input=inputs, capture_output=True, check=False)
    if done.returncode != 0:
        raise ChildProcessError(done.stderr.decode(errors="replace") or "it crashed")
    tensors: dict[int, tuple[bytes, bytes]] = {}
    name = b""
    position = 0
    while position < len(done.stdout):
        index, size = struct.unpack_from("<ii", done.stdout, position)
        position += 8 + size
        contents = done.stdout[position - size : position]
        if index == RUN:
            yield tensors
            tensors = {}
        elif index == NAME:
            name = contents
        elif contents:
            tensors[index] = name, contents


def difference(expected: Array, found: bytes) -> str:
    """How a tensor differs from the oracle's, or nothing."""
    if expected.nbytes != len(found):
        return f"has {len(found)} bytes instead of {expected.nbytes}"
    wanted = expected.ravel().astype(np.float64)
    ours = np.frombuffer(found, expected.dtype).astype(np.float64)
    real = np.issubdtype(expected.dtype, np.floating)
    slack = TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if real else 0
    wrong = np.flatnonzero(~np.isclose(ours, wanted, rtol=0, atol=slack, equal_nan=True))
    if wrong.size == 0:
        return ""
    first = wrong[0]
    return f"differs in {wrong.size} of {ours.size} values, first {ours[first]} for {wanted[first]}"
