"""Operators that only move values."""

import math

import numpy as np
from tosa_sketch import Sketch, Value, limits

from .recipes import bounded, recipe


@recipe(movement="bhi?")
def movement(s: Sketch, _: str, kind: str) -> tuple[Value, ...]:
    """Every operator that only moves values."""
    x = s.input(kind, s.any_shape(2, 3))
    shape, axis = np.array(x.shape), s.between(0, len(x.shape) - 1)
    along = np.arange(shape.size) == axis
    order = s.random.permutation(shape.size)
    pad = s.random.integers(0, 2, (shape.size, 2))
    value = s.constant(kind, s.between(*limits(kind)))
    start = s.random.integers(0, shape)
    size = s.random.integers(1, shape - start, endpoint=True)
    return (
        s.apply("CONCAT", x, s.noise(kind, x.shape), shape=list(shape + shape * along), axis=axis),
        s.apply("PAD", x, s.sizes(list(pad.ravel())), value, shape=list(shape + pad.sum(1))),
        s.apply("REVERSE", x, axis=axis),
        s.apply("SLICE", x, s.sizes(list(start)), s.sizes(list(size)), shape=list(size)),
        s.apply("TILE", x, s.sizes(list(1 + along)), shape=list(shape + shape * along)),
        s.apply("TRANSPOSE", x, shape=list(shape[order]), perms=list(order)),
        s.apply("IDENTITY", s.reshape(x, [math.prod(x.shape)])),
    )


@recipe(GATHER="bhi", embedding="b")
def gather(s: Sketch, variant: str, kind: str) -> tuple[Value, ...]:
    batch, rows, taken, depth = (s.between(1, most) for most in (2, 6, 4, 5))
    x = (s.noise if variant == "embedding" else s.input)(kind, [batch, rows, depth])
    fixed = s.noise("INT32", [batch, taken], (0, rows - 1))
    lists = fixed, bounded(s, "INT32", fixed.shape, rows - 1)
    return tuple(s.apply("GATHER", x, indices, shape=[batch, taken, depth]) for indices in lists)


@recipe(SCATTER="bhi")
def scatter(s: Sketch, name: str, kind: str) -> tuple[Value, ...]:
    """No index may occur twice, so those computed at run time are fixed ones with one offset."""
    batch, count, depth = (s.between(1, most) for most in (2, 3, 5))
    x, updates = (s.input(kind, [batch, rows, depth]) for rows in (count + 4, count))
    fixed = s.constant("INT32", [s.random.permutation(count + 2)[:count] for _ in range(batch)])
    moved = s.apply("ADD", fixed, bounded(s, "INT32", [batch, 1], 2))
    return tuple(s.apply(name, x, indices, updates, shape=x.shape) for indices in (fixed, moved))


@recipe(constant_outputs="b", odd_interface="bi", scalars="b")
def interface(s: Sketch, variant: str, kind: str) -> tuple[Value, ...]:
    """An exporter may cut a network anywhere."""
    fixed = s.noise(kind, s.any_shape())
    if variant == "constant_outputs":
        return fixed, s.table(fixed), s.noise("BOOL", [3])
    if variant == "scalars":
        y = s.table(s.input(kind, []))
        return y, s.multiply(y, s.input(kind, []))
    x, _, y = (s.input(kind, fixed.shape) for _ in range(3))
    z = s.apply("BITWISE_NOT", y)
    return z, x, z, fixed, s.apply("IDENTITY", y)
