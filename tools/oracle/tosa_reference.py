"""The TOSA reference model, and seeded inputs for which it defines a result."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from records import Array
from tosa_schema import NUMPY_TYPES, schema, serialise, shape_of
from tosa_tools import tosa_reference_model

# Wide values may overflow, or be no index of anything, so each model gets every kind that it takes.
SPREADS = ("whole", "extremes", "smooth", "small", "bits")


def make_values(
    shape: tuple[int, ...], dtype: type, spread: str, random: np.random.Generator
) -> Array:
    """Seeded values for one input."""
    if dtype == np.bool_ or spread == "bits":
        return np.asarray(random.integers(0, 2, shape), dtype)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if spread == "extremes":
        return np.asarray(random.choice([least, least + 1, -1, 0, 1, most], shape), dtype)
    reach = min(most, 1 << 15) // 8
    if spread == "whole":
        return np.asarray(random.integers(least, most, shape, endpoint=True), dtype)
    values = np.asarray(random.integers(-reach, reach, shape))
    if spread == "smooth":
        values = np.cumsum(values).reshape(shape) // 4 % (16 * reach) - 8 * reach
    return np.asarray(values, dtype)


@contextmanager
def quietly() -> Iterator[None]:
    """The reference model remarks on every file's version, and on each result that is undefined."""
    kept = {stream: os.dup(stream) for stream in (1, 2)}
    with open(os.devnull, "w") as nowhere:
        for stream in kept:
            os.dup2(nowhere.fileno(), stream)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        for stream, original in kept.items():
            os.dup2(original, stream)
            os.close(original)


class Reference:
    """Runs one file, for its outputs or for every tensor that an operator computes."""

    def __init__(self, contents: bytes, every_tensor: bool = False) -> None:
        graph = schema.TosaGraphT.InitFromPackedBuf(contents, 0)
        block = graph.regions[0].blocks[0]
        self._tensors = {tensor.name: tensor for tensor in block.tensors}
        self._inputs = [self._tensors[name] for name in block.inputs]
        self.outputs = list(block.outputs)
        if every_tensor:
            constant = (schema.Op.CONST, schema.Op.CONST_SHAPE)
            made = [name for op in block.operators if op.op not in constant for name in op.outputs]
            block.outputs = list(dict.fromkeys(self.outputs + made))
            contents = serialise(graph)
        self._contents = contents
        self._results = block.outputs

    def run(self, values: list[Array]) -> dict[bytes, Array] | None:
        """Tensors by name, unless TOSA defines no result."""
        with quietly():
            results, status = tosa_reference_model.run(self._contents, values)
        if status == tosa_reference_model.GraphStatus.TOSA_ERROR:
            raise RuntimeError("the reference model finds the file in error")
        if status != tosa_reference_model.GraphStatus.TOSA_VALID:
            return None
        return {
            name: np.frombuffer(result.tobytes(), NUMPY_TYPES[self._tensors[name].type])
            for name, result in zip(self._results, results, strict=True)
            if result.size > 0  # It does not return 48-bit tensors.
        }

    def inferences(self, seed: int, most: int) -> list[tuple[list[Array], dict[bytes, Array]]]:
        """Inputs, and what becomes of them."""
        if any(tensor.type == schema.DType.FP32 for tensor in self._inputs):
            raise RuntimeError("it has a floating-point input")
        random = np.random.default_rng(seed)
        found = []
        for spread in SPREADS:
            values = [
                make_values(shape_of(tensor), NUMPY_TYPES[tensor.type], spread, random)
                for tensor in self._inputs
            ]
            if (results := self.run(values)) is not None:
                found.append((values, results))
            if len(found) == most or not self._inputs:
                break
        if not found:
            raise RuntimeError("the reference model defines no result for any input")
        return found
