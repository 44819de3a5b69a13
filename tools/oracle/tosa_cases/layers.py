"""Convolutions, matrix products, pools and resizes."""

from dataclasses import dataclass

from tosa_schema import schema
from tosa_sketch import BITS, Shape, Sketch, Value

from .recipes import recipe


@dataclass
class Window:
    """A random window, and sizes that it fits exactly, as TOSA demands."""

    kernel: list[int]
    stride: list[int]
    dilation: list[int]
    pad: list[int]
    before: list[int]
    after: list[int]


def window(s: Sketch, pools: bool = False, axes: int = 2) -> Window:
    """A pool has no dilation, and less padding than its kernel."""
    w = Window([], [], [], [], [], [])
    while len(w.kernel) < axes:
        taps, stride, outputs = s.between(1, 3), s.pick(1, 1, 2, 3, 4), s.between(1, 4)
        dilation = 1 if pools else s.pick(1, 1, 2, 3)
        pad = [s.between(0, taps - 1 if pools else 3) for _ in range(2)]
        inputs = (outputs - 1) * stride + (taps - 1) * dilation + 1 - sum(pad)
        if 0 < inputs < 8:
            w.kernel.append(taps)
            w.stride.append(stride)
            w.dilation.append(dilation)
            w.pad += pad
            w.before.append(inputs)
            w.after.append(outputs)
    return w


def sums_of(kind: str) -> str:
    """The type of a layer's sums."""
    return "INT32" if kind == "INT8" else "INT48"


def weighted(
    s: Sketch, name: str, x: Value, weights: Value, shape: Shape, **attributes: object
) -> Value:
    """A convolution of any kind."""
    sums = sums_of(x.kind)
    reach = 1 << BITS[x.kind] + BITS[weights.kind] - 4
    bias = s.noise(sums, [s.pick(1, shape[-1], shape[-1])], (-reach, reach))
    weight_zero = s.pick(0, s.between(-20, 20)) if weights.kind == "INT8" else 0
    zeros = s.constant(x.kind, s.zero_for(x.kind)), s.constant(weights.kind, weight_zero)
    attributes["accType"] = getattr(schema.DType, sums)
    return s.apply(name, x, weights, bias, *zeros, kind=sums, shape=shape, **attributes)


def convolve(s: Sketch, kind: str, weight_kind: str = "INT8") -> Value:
    """The sums of a CONV2D."""
    w, depth, filters, batch = window(s), s.between(1, 4), s.between(1, 6), s.pick(1, 1, 2)
    x = s.input(kind, [batch, *w.before, depth])
    weights = s.noise(weight_kind, [filters, *w.kernel, depth])
    shape = [batch, *w.after, filters]
    return weighted(s, "CONV2D", x, weights, shape, pad=w.pad, stride=w.stride, dilation=w.dilation)


def requantise(
    s: Sketch, sums: Value, kind: str, factor: float = 2**-9, by_channel: bool = True
) -> Value:
    """A RESCALE by channel or not, and perhaps a CLAMP."""
    factors = [s.near(factor) for _ in range(sums.shape[-1])]
    y = s.rescale(sums, kind, factors if s.pick(by_channel, False) else factors[0])
    return s.clamp(y) if s.pick(kind != "INT32", False) else y


@recipe(CONV2D="bh", int4_weights="b")
def convolution(s: Sketch, variant: str, kind: str) -> Value:
    if variant == "int4_weights":
        return requantise(s, convolve(s, kind, "INT4"), kind, 2**-5)
    return requantise(s, convolve(s, kind), kind)


@recipe(CONV3D="bh")
def volume(s: Sketch, name: str, kind: str) -> Value:
    w, batch, depth = window(s, axes=3), s.pick(1, 1, 2), s.between(1, 2)
    x, weights = s.input(kind, [batch, *w.before, depth]), s.noise("INT8", [2, *w.kernel, depth])
    shape = [batch, *w.after, 2]
    sums = weighted(s, name, x, weights, shape, pad=w.pad, stride=w.stride, dilation=w.dilation)
    return requantise(s, sums, kind)


@recipe(changed_width="bh")
def changed_width(s: Sketch, _: str, kind: str) -> Value:
    to, factor = ("INT16", 0.25) if kind == "INT8" else s.pick(("INT8", 2**-17), ("INT32", 2**-3))
    return requantise(s, convolve(s, kind), to, factor)


@recipe(fully_connected="bh", computed_weights="bh")
def fully_connected(s: Sketch, variant: str, kind: str) -> Value:
    rows, depth, filters = s.between(1, 3), s.between(1, 20), s.between(1, 6)
    x = s.input(kind, [rows, 1, 1, depth])
    weights = (s.input if variant == "computed_weights" else s.noise)(
        "INT8", [filters, 1, 1, depth]
    )
    plain = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1]}
    return requantise(s, weighted(s, "CONV2D", x, weights, [rows, 1, 1, filters], **plain), kind)


@recipe(DEPTHWISE_CONV2D="bh")
def depthwise(s: Sketch, name: str, kind: str) -> Value:
    w, depth, times = window(s), s.between(1, 4), s.pick(1, 1, 2, 3)
    x, weights = s.input(kind, [1, *w.before, depth]), s.noise("INT8", [*w.kernel, depth, times])
    shape = [1, *w.after, depth * times]
    sums = weighted(s, name, x, weights, shape, pad=w.pad, stride=w.stride, dilation=w.dilation)
    return requantise(s, sums, kind)


@recipe(TRANSPOSE_CONV2D="bh")
def transposed(s: Sketch, name: str, kind: str) -> Value:
    kernel, stride = ([s.between(1, most) for _ in range(2)] for most in (4, 3))
    size = [s.between(2, 3) for _ in range(2)]
    pad = [s.between(-((taps - 1) // 2), 2) for taps in kernel for _ in range(2)]
    after = [(size[i] - 1) * stride[i] + kernel[i] + pad[2 * i] + pad[2 * i + 1] for i in range(2)]
    x, weights = s.input(kind, [1, *size, 3]), s.noise("INT8", [2, *kernel, 3])
    sums = weighted(s, name, x, weights, [1, *after, 2], outPad=pad, stride=stride)
    return requantise(s, sums, kind)


@recipe(MATMUL="bh", bare_product="b")
def matrix_product(s: Sketch, variant: str, kind: str) -> Value:
    batch, rows, depth, columns = (s.between(1, most) for most in (2, 4, 9, 5))
    a = s.input(kind, [batch, rows, depth])
    b = s.pick(s.input, s.input, s.noise)(kind, [batch, depth, columns])
    zeros = (s.constant(kind, s.zero_for(kind)) for _ in range(2))
    sums = s.apply("MATMUL", a, b, *zeros, kind=sums_of(kind), shape=[batch, rows, columns])
    if variant == "bare_product":
        return sums
    return requantise(s, sums, kind, 2.0 ** -(BITS[kind] + 1), by_channel=kind == "INT8")


@recipe(AVG_POOL2D="bh", MAX_POOL2D="bh")
def pool(s: Sketch, name: str, kind: str) -> Value:
    w, depth = window(s, pools=True), s.between(1, 5)
    x, shape = s.input(kind, [1, *w.before, depth]), [1, *w.after, depth]
    if name == "MAX_POOL2D":
        return s.apply(name, x, shape=shape, kernel=w.kernel, stride=w.stride, pad=w.pad)
    zeros = (s.constant(kind, s.zero_for(kind)) for _ in range(2))
    sums = schema.DType.INT32
    return s.apply(
        name, x, *zeros, shape=shape, kernel=w.kernel, stride=w.stride, pad=w.pad, accType=sums
    )


@recipe(nearest="bh", bilinear="bh", bare_bilinear="b")
def resize(s: Sketch, variant: str, kind: str) -> Value:
    x = s.input(kind, [1, s.between(1, 3), s.between(2, 4), s.between(1, 3)])
    scale, offsets, borders, sizes = [], [], [], []
    for size in x.shape[1:3]:
        n, d = s.pick((2, 1), (4, 2), (8, 2), (3, 2), (6, 4), (2, 3))
        offset = s.pick(0, (d - n) // 2, s.between(-n, 0))
        outputs = ((size - 1) * n - offset + n - 1) // d + 1
        scale += [n, d]
        offsets.append(offset)
        borders.append((outputs - 1) * d - (size - 1) * n + offset)
        sizes.append(outputs)
    geometry = s.sizes(scale), s.sizes(offsets), s.sizes(borders)
    shape = [1, *sizes, x.shape[3]]
    if variant == "nearest":
        return s.apply("RESIZE", x, *geometry, shape=shape, mode=schema.ResizeMode.NEAREST)
    mode = schema.ResizeMode.BILINEAR
    sums = s.apply("RESIZE", x, *geometry, kind=sums_of(kind), shape=shape, mode=mode)
    return s.rescale(sums, kind, 1 / scale[0] / scale[2]) if variant == "bilinear" else sums
