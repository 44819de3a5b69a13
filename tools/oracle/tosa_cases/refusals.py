"""Valid files that an Ethos-U55 cannot be given."""

from tosa_sketch import Sketch, Value

from .layers import convolve, weighted
from .recipes import anything, recipe


@recipe("only an Ethos-U85 divides int32", INTDIV="i")
def division(s: Sketch, name: str, kind: str) -> Value:
    x = anything(s, kind, s.any_shape())
    return s.apply(name, x, s.constant(kind, s.random.choice([-7, 1, 3, 1000], s.thinned(x.shape))))


@recipe("SCATTER", SCATTER="b")
def scatter(s: Sketch, name: str, kind: str) -> Value:
    x, indices = s.input(kind, [1, 4, 2]), s.constant("INT32", [[2, 0]])
    return s.apply(name, x, indices, s.input(kind, [1, 2, 2]), shape=x.shape)


@recipe("CONV3D", CONV3D="b")
def volume(s: Sketch, name: str, kind: str) -> Value:
    x, weights = s.input(kind, [1, 2, 2, 2, 2]), s.noise(kind, [2, 1, 1, 1, 2])
    return weighted(s, name, x, weights, x.shape, pad=[0] * 6, stride=[1] * 3, dilation=[1] * 3)


@recipe("float", to_float="b")
def to_float(s: Sketch, _: str, kind: str) -> Value:
    return s.cast(s.input(kind, [4]), "FP32")


@recipe("CONV2D", bare_48_bit_sums="h")
def bare_48_bit_sums(s: Sketch, _: str, kind: str) -> Value:
    return convolve(s, kind)


@recipe("table", computed_table="b")
def computed_table(s: Sketch, _: str, kind: str) -> Value:
    return s.apply("TABLE", s.input(kind, [4]), s.input(kind, [256]), shape=[4])
