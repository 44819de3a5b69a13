"""Writes small TOSA files with seeded shapes, constants and attributes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike
from tosa_schema import NUMPY_TYPES, Generated, schema, serialise

T = TypeVar("T")
Shape = Sequence[int]
BITS = {"INT4": 4, "INT8": 8, "INT16": 16, "INT32": 32, "INT48": 48}
ATTRIBUTES = {code: name for name, code in vars(schema.Attribute).items() if name[0] != "_"}


@dataclass
class Value:
    """A tensor, or a shape operand."""

    name: str
    kind: str
    shape: list[int]


def limits(kind: str) -> tuple[int, int]:
    """The least and the greatest value of a type."""
    if kind == "BOOL":
        return 0, 1
    most = (1 << BITS[kind] - 1) - 1
    return -most if kind == "INT4" else -most - 1, most


def stored(kind: str, values: ArrayLike) -> bytes:
    """Values as a file holds them. Those of unsigned types wrap."""
    flat = np.ravel(values).astype(np.int64)
    if kind == "INT48":
        return flat.view(np.uint8).reshape(-1, 8)[:, :6].tobytes()
    if kind == "INT4":
        pairs = np.append(flat, [0] * (flat.size % 2)).astype(np.uint8).reshape(-1, 2) & 15
        return bytes(pairs[:, 0] | pairs[:, 1] << 4)
    return flat.astype(NUMPY_TYPES[getattr(schema.DType, kind)]).tobytes()


class Sketch:
    """One graph in the making, and its source of random numbers."""

    def __init__(self, seed: Sequence[int]) -> None:
        self.random = np.random.default_rng(seed)
        self._block = schema.TosaBasicBlockT()
        self._block.name = "main"
        self._block.operators, self._block.tensors, self._block.shapes = [], [], []
        self._block.inputs, self._block.outputs = [], []

    def between(self, least: int, most: int) -> int:
        """Both are included."""
        return int(self.random.integers(least, most, endpoint=True))

    def pick(self, *choices: T) -> T:
        """One of them."""
        return choices[self.between(0, len(choices) - 1)]

    def any_shape(self, least_rank: int = 1, most_rank: int = 4) -> list[int]:
        """A few dozen elements, mostly along the last axis."""
        rank = self.between(least_rank, most_rank)
        return [self.between(1, 6 // rank + 1) for _ in range(rank - 1)] + [self.between(3, 9)]

    def thinned(self, shape: Shape) -> list[int]:
        """A shape that broadcasts to the given one."""
        return [self.pick(size, size, 1) for size in shape]

    def zero_for(self, kind: str) -> int:
        """Only int8 may have a zero point."""
        return self.between(-128, 127) if kind == "INT8" else 0

    def _tensor(self, kind: str, shape: Shape, data: bytes = b"") -> Value:
        tensor = schema.TosaTensorT()
        tensor.name = f"t{len(self._block.tensors)}"
        tensor.type, tensor.shape = getattr(schema.DType, kind), list(shape)
        tensor.data = np.frombuffer(data, np.uint8) if data else None
        self._block.tensors.append(tensor)
        return Value(tensor.name, kind, list(shape))

    def _operator(self, name: str, inputs: Sequence[Value], output: Value) -> Generated:
        made = schema.TosaOperatorT()
        made.op = made.attributeType = getattr(schema.Op, name)
        made.attribute = getattr(schema, f"{ATTRIBUTES[made.op]}T")()
        made.inputs, made.outputs = [value.name for value in inputs], [output.name]
        self._block.operators.append(made)
        return made.attribute

    def input(self, kind: str, shape: Shape) -> Value:
        """An input of the graph."""
        value = self._tensor(kind, shape)
        self._block.inputs.append(value.name)
        return value

    def constant(self, kind: str, values: ArrayLike, rank: int = 1) -> Value:
        """A number gets so many axes."""
        value = self._tensor(kind, np.shape(values) or [1] * rank, stored(kind, values))
        self._operator("CONST", [], value)
        return value

    def noise(self, kind: str, shape: Shape, span: tuple[int, int] | None = None) -> Value:
        """A constant with any values of its type, or of a span."""
        least, most = span or limits(kind)
        return self.constant(kind, self.random.integers(least, most, shape, endpoint=True))

    def sizes(self, values: Shape) -> Value:
        """A shape operand."""
        operand = schema.TosaShapeT()
        operand.name, operand.rank = f"s{len(self._block.shapes)}", len(values)
        operand.data = np.array(values, np.int64).view(np.uint8)
        self._block.shapes.append(operand)
        value = Value(operand.name, "SHAPE", [len(values)])
        self._operator("CONST_SHAPE", [], value)
        return value

    def apply(
        self,
        name: str,
        *inputs: Value,
        kind: str | None = None,
        shape: Shape | None = None,
        **attributes: object,
    ) -> Value:
        """Unless told otherwise, the result has the first input's type and the broadcast shape."""
        if shape is None:
            shape = np.broadcast_shapes(*(value.shape for value in inputs))
        result = self._tensor(kind or inputs[0].kind, shape)
        options = self._operator(name, inputs, result)
        if hasattr(options, "nanMode"):
            options.nanMode = schema.NanPropagationMode.PROPAGATE
        for key, setting in attributes.items():
            assert hasattr(options, key), key
            setattr(options, key, setting)
        return result

    def rescale(
        self,
        x: Value,
        kind: str,
        factors: float | Sequence[float],
        zeros: tuple[int, int] | None = None,
        rounding: str | None = None,
        unsigned: tuple[bool, bool] = (False, False),
    ) -> Value:
        """Zero points and the rounding are random unless given."""
        rounding = rounding or self.pick("SINGLE_ROUND", "DOUBLE_ROUND")
        short = x.kind == "INT48" or rounding == "SHORT"
        bits = 15 if short else 31
        parts = [math.frexp(factor) for factor in np.ravel(factors)]
        zeros = zeros or (self.zero_for(x.kind), self.zero_for(kind))
        return self.apply(
            "RESCALE",
            x,
            self.constant("INT16" if short else "INT32", [int(m * 2**bits) for m, _ in parts]),
            self.constant("INT8", [bits - exponent for _, exponent in parts]),
            self.constant(x.kind, zeros[0]),
            self.constant(kind, zeros[1]),
            kind=kind,
            shape=x.shape,
            scale32=not short,
            roundingMode=getattr(schema.RoundingMode, "SINGLE_ROUND" if short else rounding),
            perChannel=np.ndim(factors) > 0,
            inputUnsigned=unsigned[0],
            outputUnsigned=unsigned[1],
        )

    def near(self, factor: float) -> float:
        """Within a factor of two."""
        return factor * float(2 ** self.random.uniform(-1, 1))

    def table(self, x: Value, span: tuple[int, int] | None = None) -> Value:
        """An int16 table is a random walk, since its steps must fit 16 bits."""
        if x.kind == "INT8":
            return self.apply("TABLE", x, self.noise("INT8", [256], span), shape=x.shape)
        walk = np.cumsum(self.random.integers(-4000, 4000, 513))
        points = self.constant("INT16", np.abs(walk % (2 * 65535) - 65535) - 32768)
        return self.apply("TABLE", x, points, kind="INT32", shape=x.shape)

    def clamp(self, x: Value) -> Value:
        """To some middle part of the type."""
        least, most = limits(x.kind)
        bounds = self.between(least, least // 2), self.between(most // 2, most)
        low, high = (np.frombuffer(stored(x.kind, bound), np.uint8) for bound in bounds)
        return self.apply("CLAMP", x, minVal=low, maxVal=high)

    def multiply(self, a: Value, b: Value, shift: int = 0) -> Value:
        """The product is int32."""
        distance = self.constant("INT8", shift)
        shape = np.broadcast_shapes(a.shape, b.shape)
        return self.apply("MUL", a, b, distance, kind="INT32", shape=shape)

    def cast(self, x: Value, kind: str) -> Value:
        """TOSA has no cast of a type to itself."""
        return x if x.kind == kind else self.apply("CAST", x, kind=kind)

    def reshape(self, x: Value, shape: Shape) -> Value:
        """The same values."""
        return self.apply("RESHAPE", x, self.sizes(shape), shape=shape)

    def reduce(self, name: str, x: Value, axis: int) -> Value:
        """The axis is left with one element."""
        return self.apply(name, x, shape=[*x.shape[:axis], 1, *x.shape[axis + 1 :]], axis=axis)

    def finish(self, *outputs: Value) -> bytes:
        """The file."""
        self._block.outputs = [value.name for value in outputs]
        region, graph = schema.TosaRegionT(), schema.TosaGraphT()
        region.name, region.blocks = "main", [self._block]
        graph.regions, graph.version = [region], schema.VersionT()
        vars(graph.version).update(_Major=1, _Minor=0, _Patch=0, _Draft=False)
        return serialise(graph)
