"""What exporters write, and near misses that must not be fused as if they were that."""

import math

from tosa_sketch import BITS, Sketch, Value

from .layers import convolve, requantise
from .recipes import operands, recipe


def widen(s: Sketch, x: Value, factor: float = 1, rounding: str | None = None) -> Value:
    """An operand of int32 arithmetic."""
    return s.rescale(x, "INT32", factor, rounding=rounding)


@recipe(quantised_add="bh", quantised_sub="bh", unusual_add="bh", short_headroom="h", equal_add="h")
def quantised_sum(s: Sketch, variant: str, kind: str) -> Value:
    unit = 2.0 ** (19 if kind == "INT8" else 14)
    rounding = s.pick("SINGLE_ROUND", "DOUBLE_ROUND")
    if variant == "unusual_add":
        unit = s.near(2.0 ** s.between(-1, 10))
    if variant in ("short_headroom", "equal_add"):
        unit, rounding = 2.0**11, "SINGLE_ROUND"
    other = unit if variant == "equal_add" else s.near(unit / s.pick(2, 64))
    a, b = operands(s, kind)
    terms = widen(s, a, unit, rounding), widen(s, b, other, rounding)
    total = s.apply("SUB" if variant == "quantised_sub" else "ADD", *s.pick(terms, terms[::-1]))
    return s.rescale(total, kind, s.near(0.5 / unit), rounding=rounding)


@recipe(quantised_mul="bh", square="b")
def quantised_product(s: Sketch, variant: str, kind: str) -> Value:
    a, b = operands(s, kind)
    first = widen(s, a)
    wide = s.multiply(first, first if variant == "square" else widen(s, b))
    return s.rescale(wide, kind, s.near(2.0 ** -BITS[kind]))


@recipe(mean="bh")
def mean(s: Sketch, _: str, kind: str) -> Value:
    x = s.input(kind, s.any_shape(2))
    total = widen(s, x)
    for axis in s.random.permutation(len(x.shape))[: s.between(1, 2)]:
        total = s.reduce("REDUCE_SUM", total, int(axis))
    return s.rescale(total, kind, s.near(math.prod(total.shape) / math.prod(x.shape)))


@recipe(shared_sums="b", shared_rescale="b", shared_table="b", shared_widening="b")
def several_readers(s: Sketch, variant: str, kind: str) -> tuple[Value, ...]:
    """Each step of a layer may be wanted for itself."""
    sums = convolve(s, kind)
    y = requantise(s, sums, kind)
    if variant == "shared_sums":
        return y, requantise(s, sums, kind), sums
    if variant == "shared_rescale":
        return s.table(y), s.clamp(y), y
    if variant == "shared_table":
        looked_up = s.table(y)
        return s.table(looked_up), s.rescale(looked_up, kind, s.near(1)), looked_up
    wide = widen(s, y, 2**19)
    total = s.apply("ADD", wide, widen(s, s.input(kind, y.shape), s.near(2**17)))
    return s.rescale(total, kind, s.near(2**-20)), wide, total


@recipe(attention_weights="b")
def attention_weights(s: Sketch, _: str, kind: str) -> Value:
    """A softmax as ExecuTorch spells it out."""
    x = s.input(kind, s.any_shape(2, 3))
    last, once = len(x.shape) - 1, "SINGLE_ROUND"
    terms = (widen(s, each, 2**19, once) for each in (x, s.reduce("REDUCE_MAX", x, last)))
    powers = s.table(s.rescale(s.apply("SUB", *terms), kind, s.near(2**-20), rounding=once))
    total = s.reduce("REDUCE_SUM", widen(s, powers), last)
    inverse = s.table(s.rescale(total, kind, s.near(0.1), rounding=once))
    shares = s.multiply(widen(s, powers), widen(s, inverse))
    return s.rescale(shares, kind, s.near(2**-8), rounding=once)


@recipe(normalised="h")
def normalised(s: Sketch, _: str, kind: str) -> Value:
    """The first steps of a fixed-point reciprocal."""
    x = s.cast(s.input(kind, s.any_shape()), "INT32")
    one = s.constant("INT32", 1, len(x.shape))
    positive = s.apply("MAXIMUM", s.multiply(x, x), one)
    return s.apply("LOGICAL_LEFT_SHIFT", positive, s.apply("SUB", s.apply("CLZ", positive), one))
