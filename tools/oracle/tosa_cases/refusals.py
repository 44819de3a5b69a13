"""Valid files that an Ethos-U55 cannot be given."""

from tosa_sketch import Sketch, Value

from .layers import convolve
from .recipes import anything, bounded, recipe


@recipe("only an Ethos-U85 divides int32", INTDIV="i")
def division(s: Sketch, name: str, kind: str) -> Value:
    x = anything(s, kind, s.any_shape())
    return s.apply(name, x, s.constant(kind, s.random.choice([-7, 1, 3, 1000], s.thinned(x.shape))))


@recipe("40000 slices, and the most is 32767", long_gather="b")
def long_gather(s: Sketch, _: str, kind: str) -> Value:
    rows = s.apply("TILE", s.input(kind, [1, 4, 1]), s.sizes([1, 10000, 1]), shape=[1, 40000, 1])
    return s.apply("GATHER", rows, bounded(s, "INT32", [1, 2], 100), shape=[1, 2, 1])


@recipe("'t1' is not of an integer type", to_float="b")
def to_float(s: Sketch, _: str, kind: str) -> Value:
    return s.cast(s.input(kind, [4]), "FP32")


@recipe("48-bit sums cannot be stored", bare_48_bit_sums="h")
def bare_48_bit_sums(s: Sketch, _: str, kind: str) -> Value:
    return convolve(s, kind)


@recipe("table", computed_table="b")
def computed_table(s: Sketch, _: str, kind: str) -> Value:
    return s.apply("TABLE", s.input(kind, [4]), s.input(kind, [256]), shape=[4])
