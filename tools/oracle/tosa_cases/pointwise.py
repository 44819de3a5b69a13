"""Changes of type and scale, elementwise operators and reductions."""

from tosa_sketch import BITS, Sketch, Value

from .recipes import KINDS, anything, bounded, operands, recipe


@recipe(to_int8="bhi", to_int16="bhi", to_int32="bhi")
@recipe(channels_to_int8="bhi", channels_to_int16="bhi", channels_to_int32="bh")
def rescale(s: Sketch, variant: str, kind: str) -> Value:
    x = s.input(kind, s.any_shape())
    to = variant.rpartition("_")[2].upper()
    ratio = 2.0 ** (min(BITS[to], 22) - min(BITS[kind], 16) - s.between(0, 3))
    factors = [s.near(ratio) for _ in range(x.shape[-1])]
    return s.rescale(x, to, factors if "channels" in variant else factors[0])


@recipe(short_multiplier="bi")
def short_multiplier(s: Sketch, _: str, kind: str) -> Value:
    factor = s.near(0.5 if kind == "INT8" else 2**-8)
    return s.rescale(s.input(kind, s.any_shape()), "INT8", factor, rounding="SHORT")


@recipe(from_unsigned="bh", to_unsigned="bh")
def unsigned(s: Sketch, variant: str, kind: str) -> tuple[Value, ...]:
    """The unsigned tensor may have another reader, which takes it as signed."""
    zero = s.between(0, 255) if kind == "INT8" else s.pick(0, 32768)
    other = s.pick("INT8", "INT16")
    ratio = 2.0 ** (BITS[other] - BITS[kind])
    if variant == "from_unsigned":
        x = s.input(kind, s.any_shape())
        y = s.rescale(x, other, s.near(ratio), (zero, s.zero_for(other)), unsigned=(True, False))
        return (y,) if s.pick(True, False) else (y, s.clamp(x))
    x = s.input(other, s.any_shape())
    y = s.rescale(x, kind, s.near(1 / ratio), (s.zero_for(other), zero), unsigned=(False, True))
    return (y,) if s.pick(True, False) else (y, s.clamp(y))


@recipe(CAST="bhi?")
def cast(s: Sketch, _: str, kind: str) -> tuple[Value, ...]:
    x = anything(s, kind, s.any_shape())
    return tuple(s.cast(x, to) for to in KINDS.values() if to != kind)


@recipe(TABLE="bh", CLAMP="bh")
def function(s: Sketch, name: str, kind: str) -> Value:
    return (s.table if name == "TABLE" else s.clamp)(s.input(kind, s.any_shape()))


@recipe(rounded_table="h")
def rounded_table(s: Sketch, _: str, kind: str) -> tuple[Value, ...]:
    fine = s.table(s.input(kind, s.any_shape()))
    seven = s.constant("INT32", 7, len(fine.shape))
    return (
        s.rescale(fine, "INT16", 2**-7),
        s.rescale(fine, "INT8", 2**-7),
        s.apply("ARITHMETIC_RIGHT_SHIFT", fine, seven, round=True),
    )


@recipe(ADD="i", SUB="i")
def sum_of_two(s: Sketch, name: str, kind: str) -> tuple[Value, ...]:
    shape = s.any_shape()
    a, b = s.input(kind, shape), s.input(kind, s.thinned(shape))
    bits = s.between(0, 9)
    return s.apply(name, a, b), s.rescale(s.apply(name, b, a), "INT16", 2.0**-bits)


@recipe(MUL="bhi", shifted_product="i")
def product(s: Sketch, variant: str, kind: str) -> Value:
    return s.multiply(*operands(s, kind), 0 if variant == "MUL" else s.between(32, 50))


@recipe(MAXIMUM="i", MINIMUM="i", BITWISE_AND="bi", BITWISE_OR="h", BITWISE_XOR="bi")
@recipe(LOGICAL_AND="?", LOGICAL_OR="?", LOGICAL_XOR="?")
def binary(s: Sketch, name: str, kind: str) -> Value:
    return s.apply(name, *operands(s, kind))


@recipe(EQUAL="i", GREATER="i", GREATER_EQUAL="i")
def comparison(s: Sketch, name: str, kind: str) -> Value:
    return s.apply(name, *operands(s, kind), kind="BOOL")


@recipe(SELECT="bhi?")
def select(s: Sketch, name: str, kind: str) -> Value:
    a, b = operands(s, kind)
    return s.apply(name, s.input("BOOL", s.thinned(a.shape)), a, b, kind=kind)


@recipe(ARITHMETIC_RIGHT_SHIFT="bhi", LOGICAL_LEFT_SHIFT="bhi", LOGICAL_RIGHT_SHIFT="bhi")
def shift(s: Sketch, name: str, kind: str) -> tuple[Value, ...]:
    """By a distance for each value, and by one for all; and of values that are not negative."""
    x = anything(s, kind, s.any_shape())
    most = BITS[kind] - 1
    each = bounded(s, kind, x.shape, s.pick(most, most, most - 1))
    one = s.constant(kind, s.pick(0, most, s.between(1, most), s.between(1, most)), len(x.shape))
    pairs = (x, each), (x, one), (each, one)
    modes = [{"round": False}, {"round": True}] if name == "ARITHMETIC_RIGHT_SHIFT" else [{}]
    return tuple(
        s.apply(name, *pair, kind=kind, shape=x.shape, **m) for pair in pairs for m in modes
    )


@recipe(BITWISE_NOT="bhi", LOGICAL_NOT="?", CLZ="i")
def unary(s: Sketch, name: str, kind: str) -> Value:
    x = anything(s, kind, s.any_shape())
    if name == "CLZ":
        x = s.apply("ARITHMETIC_RIGHT_SHIFT", x, s.noise(kind, x.shape, (0, 31)), round=True)
    return s.apply(name, x)


@recipe(ABS="i", NEGATE="bhi")
def sign_change(s: Sketch, name: str, kind: str) -> Value:
    zeros = [s.constant(kind, s.zero_for(kind)) for _ in range(2 if name == "NEGATE" else 0)]
    return s.apply(name, s.input(kind, s.any_shape()), *zeros)


@recipe(REDUCE_MAX="bhi", REDUCE_MIN="bhi", REDUCE_SUM="i", REDUCE_ALL="?", REDUCE_ANY="?")
def reduction(s: Sketch, name: str, kind: str) -> tuple[Value, ...]:
    shape = s.any_shape(2)
    x = s.input(kind, shape) if name == "REDUCE_SUM" else anything(s, kind, shape)
    return s.reduce(name, x, s.between(0, len(shape) - 2)), s.reduce(name, x, len(shape) - 1)


@recipe(ARGMAX="bh")
def arg_max(s: Sketch, name: str, kind: str) -> Value:
    shape = s.any_shape(2)
    axis = s.between(0, len(shape) - 1)
    rest = shape[:axis] + shape[axis + 1 :]
    return s.apply(name, s.input(kind, shape), kind="INT32", shape=rest, axis=axis)
