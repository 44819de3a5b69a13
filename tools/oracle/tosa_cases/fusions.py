"""TFLite's operators as converters spell them out. Each `fused_` case must become one layer."""

import math

import numpy as np
from tosa_sketch import BITS, Sketch, Value

from .idioms import widen
from .layers import convolve, requantise, sums_of, weighted
from .recipes import recipe

TWICE = "DOUBLE_ROUND"


def on_common_scale(s: Sketch, kind: str, headroom: int) -> list[Value]:
    """Two operands: one halved, and one shifted left and then scaled."""
    shape = s.any_shape()
    halved = widen(s, s.input(kind, shape), 2 ** (headroom - 1), TWICE)
    other = s.input(kind, s.thinned(shape))
    if kind == "INT16":
        distance = s.constant("INT32", headroom, len(shape))
        shifted = s.apply("LOGICAL_LEFT_SHIFT", s.cast(other, "INT32"), distance)
    else:
        shifted = widen(s, other, 2**headroom, TWICE)
    scaled = s.rescale(shifted, "INT32", s.near(0.2), rounding=TWICE)
    return s.pick([halved, scaled], [scaled, halved])


@recipe(fused_add="bh", fused_sub="bh")
def addition(s: Sketch, variant: str, kind: str) -> Value:
    headroom = 20 if kind == "INT8" else 15
    total = s.apply("ADD" if variant == "fused_add" else "SUB", *on_common_scale(s, kind, headroom))
    return s.clamp(s.rescale(total, kind, s.near(2.0**-headroom), rounding=TWICE))


@recipe(fused_squared_difference="b")
def squared_difference(s: Sketch, _: str, kind: str) -> Value:
    difference = s.apply("SUB", *on_common_scale(s, kind, 7))
    return s.rescale(s.multiply(difference, difference), kind, s.near(2**-20), rounding=TWICE)


@recipe(fused_maximum="bh", fused_minimum="bh", scaled_maximum="bh")
def extreme(s: Sketch, variant: str, kind: str) -> Value:
    shape = s.any_shape()
    a, b = s.input(kind, shape), s.input(kind, s.thinned(shape))
    if variant == "scaled_maximum":
        terms = (widen(s, x, s.near(1)) for x in (a, b))
        return s.clamp(s.rescale(s.apply("MAXIMUM", *terms), kind, 1))
    zero = s.zero_for(kind)
    terms = (s.rescale(x, "INT32", 1, (zero, 0)) for x in (a, b))
    return s.rescale(s.apply(variant.removeprefix("fused_").upper(), *terms), kind, 1, (0, zero))


@recipe(fused_prelu="bh", select_by_other_sign="b")
def prelu(s: Sketch, variant: str, kind: str) -> Value:
    x = s.input(kind, s.any_shape())
    before, after = s.zero_for(kind), s.zero_for(kind)
    wide = s.rescale(x, "INT32", 1, (before, 0))
    threshold = s.constant("INT32", int(variant != "fused_prelu") * 9, len(x.shape))
    slopes = widen(s, s.noise(kind, s.thinned(x.shape)))
    below = s.rescale(s.multiply(wide, slopes), kind, s.near(2.0 ** -BITS[kind]), (0, after), TWICE)
    above = s.rescale(x, kind, s.near(1), (before, after), TWICE)
    sign = s.apply("GREATER_EQUAL", wide, threshold, kind="BOOL")
    return s.apply("SELECT", sign, above, below, kind=kind)


@recipe(fused_softmax="b", softmax_with_two_steps="b")
def softmax(s: Sketch, variant: str, kind: str) -> Value:
    """The exponential comes from two tables, and the reciprocal from Newton's method."""
    x = s.input(kind, [s.between(1, 3), s.pick(2, 7, 20)])

    def number(value: int) -> Value:
        return s.constant("INT32", value, 2)

    def shift_right(value: Value, distance: Value) -> Value:
        return s.apply("ARITHMETIC_RIGHT_SHIFT", value, distance, round=True)

    wide = widen(s, x)
    below = s.apply("SUB", wide, s.reduce("REDUCE_MAX", wide, 1))
    index = s.rescale(below, "INT16", 128, rounding="SINGLE_ROUND")
    step = s.near(0.05)
    exact = np.array([int(math.exp(min(i - 256, 0) * step) * (2**30 - 1)) for i in range(513)])
    high, low = (
        s.apply("TABLE", index, s.constant("INT16", digit), kind="INT32", shape=x.shape)
        for digit in (exact >> 15, exact & 0x7FFF)
    )
    high = s.apply("LOGICAL_LEFT_SHIFT", high, number(9))
    powers = s.apply("ADD", high, shift_right(low, number(6)))
    total = s.reduce("REDUCE_SUM", shift_right(powers, number(12)), 1)
    zeros = s.apply("CLZ", total)
    d = s.apply("LOGICAL_LEFT_SHIFT", total, s.apply("SUB", zeros, number(1)))
    inverse = s.apply("ADD", s.multiply(d, number(-1010580540), 31), number(1515870810))
    for _ in range(3 if variant == "fused_softmax" else 2):
        error = s.apply("SUB", number(1 << 29), s.multiply(inverse, d, 31))
        inverse = s.apply("ADD", inverse, s.multiply(s.multiply(inverse, error, 31), number(4)))
    shares = shift_right(s.multiply(powers, inverse, 30), s.apply("SUB", number(35), zeros))
    return s.rescale(shares, kind, 1, (0, -128))


@recipe(fused_crop="bh", crop_then_pad="b")
def cropped(s: Sketch, variant: str, kind: str) -> Value:
    """A stride that leaves the last row and column unread."""
    x, size = s.input(kind, [1, 6, 8, 3]), [1, 5, 7, 3]
    part = s.apply("SLICE", x, s.sizes([0] * 4), s.sizes(size), shape=size)
    extra = 0 if variant == "fused_crop" else 2
    window = {"pad": [0, extra, 0, 0], "stride": [2, 2], "dilation": [1, 1]}
    weights = s.noise("INT8", [4, 3, 3, 3])
    sums = weighted(s, "CONV2D", part, weights, [1, 2 + extra // 2, 3, 4], **window)
    return requantise(s, sums, kind)


@recipe(fused_through_reshape="b", through_transpose="b", through_concat="b")
def moved_sums(s: Sketch, variant: str, kind: str) -> Value:
    """Sums that are rearranged before their RESCALE."""
    sums = convolve(s, kind)
    n, h, w, c = sums.shape
    if variant == "fused_through_reshape":
        return requantise(s, s.reshape(sums, [n * h * w, c]), kind)
    if variant == "through_transpose":
        moved = s.apply("TRANSPOSE", sums, shape=[n, c, h, w], perms=[0, 3, 1, 2])
        return requantise(s, moved, kind, by_channel=False)
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
    x, weights = s.input(kind, [n, h, w, 2]), s.noise("INT8", [3, 1, 1, 2])
    more = weighted(s, "CONV2D", x, weights, [n, h, w, 3], **window)
    joined = s.apply("CONCAT", sums, more, kind=sums_of(kind), shape=[n, h, w, c + 3], axis=3)
    return requantise(s, joined, kind)
