"""Layers with weights or windows, and reductions."""

import numpy as np
from one_operator import QUANTISED, Sketch

from .recipes import Recipes, table_of

recipe = Recipes()


def weights_and_bias(s: Sketch, source: int, shape: list[int], axis: int, bias: str) -> list[int]:
    """The constants of a layer. `bias` is the type that an int16 one has."""
    if s.kind == "float32":
        return [s.filled(s.tensor(shape)), s.filled(s.tensor([shape[axis]]))]
    count = 1 if s.kind == "uint8" else s.pick(1, shape[axis])
    scales = [s.scale(0.3, "int8") for _ in range(count)]
    kind, zero = ("uint8", None) if s.kind == "uint8" else ("int8", 0)
    biases = s.tensor(
        [shape[axis]], bias if s.kind == "int16" else "int32", s.scales(source) * scales
    )
    return [s.filled(s.tensor(shape, kind, scales, zero, axis)), s.filled(biases, reach=5000)]


def window_options(s: Sketch) -> dict[str, int]:
    """Those that convolutions and pools share."""
    return {
        "padding": s.size(0, 1),
        "strideH": s.size(1, 3),
        "strideW": s.size(1, 3),
        "fusedActivationFunction": s.pick(0, 0, 1, 2, 3),
    }


@recipe(CONV_2D="fbuh", DEPTHWISE_CONV_2D="fbuh")
def convolution(s: Sketch, name: str) -> bytes:
    depth, groups = s.size(1, 2), s.size(1, 2)
    source = s.input(s.tensor([s.size(1, 2), *s.shape(2, 5, 6), depth * groups]))
    options = window_options(s) | {"dilationHFactor": s.size(1, 2), "dilationWFactor": s.size(1, 2)}
    bias = "int64"
    if name == "CONV_2D":
        shape, axis = [groups * s.size(1, 3), *s.shape(2, 1, 3), depth], 0
        if s.kind == "int16" and s.pick(False, True):
            bias, options["quantizedBiasType"] = "int32", 2
    else:
        options["depthMultiplier"] = s.size(1, 2)
        shape, axis = [1, *s.shape(2, 1, 3), depth * groups * options["depthMultiplier"]], 3
    inputs = [source, *weights_and_bias(s, source, shape, axis, bias)]
    return s.finish(name, inputs, [s.tensor([])], table_of(name), **options)


@recipe(TRANSPOSE_CONV="fbuh")
def transposed_convolution(s: Sketch, name: str) -> bytes:
    image, taps, options = s.shape(4, 1, 3), s.shape(2, 1, 4), window_options(s)
    strides, valid = (options["strideH"], options["strideW"]), options["padding"]
    size = [
        n * step + valid * max(k - step, 0)
        for n, k, step in zip(image[1:3], taps, strides, strict=True)
    ]
    source = s.input(s.tensor(image))
    weights, bias = weights_and_bias(s, source, [2, *taps, image[3]], 0, "int64")
    shape = [image[0], *size, 2]
    inputs = [s.integers(shape), weights, source, bias]
    return s.finish(name, inputs, [s.tensor(shape)], "TransposeConv", **options)


@recipe(FULLY_CONNECTED="fbuh")
def fully_connected(s: Sketch, name: str) -> bytes:
    depth = s.size(1, 20)
    source = s.input(s.tensor([*s.shape(2, 1, 2), depth]))
    narrow = s.kind == "int16" and s.pick(False, True)
    weights, bias = weights_and_bias(
        s, source, [s.size(), depth], 0, "int32" if narrow else "int64"
    )
    return s.finish(
        name,
        [source, weights, s.pick(bias, bias, -1)],
        [s.tensor([])],
        "FullyConnected",
        keepNumDims=s.pick(False, True),
        fusedActivationFunction=s.pick(0, 0, 1, 3),
        quantizedBiasType=2 * narrow,
    )


@recipe(BATCH_MATMUL="fbh")
def batch_matmul(s: Sketch, name: str) -> bytes:
    rows, depth, columns = s.shape(3)
    left, right = s.pick(1, -1), s.pick(1, -1)
    # With a transposed left operand, TensorFlow gets the broadcasting of the right one wrong.
    batches = [s.pick(1, 2), 2], [2, 2] if left < 0 else s.shape(s.size(0, 2), 1, 2)
    shapes = batches[0] + [rows, depth][::left], batches[1] + [depth, columns][::right]
    inputs = [s.input(s.tensor(shape)) for shape in shapes]
    output = s.tensor([], scale=s.scale(20))
    return s.finish(name, inputs, [output], "BatchMatMul", adjX=left < 0, adjY=right < 0)


@recipe(AVERAGE_POOL_2D="fbuh", MAX_POOL_2D="fbuh")
def pool(s: Sketch, name: str) -> bytes:
    source = s.input(s.tensor([s.size(1, 2), *s.shape(2, 4, 6), 2]))
    options = window_options(s) | {"filterHeight": s.size(1, 4), "filterWidth": s.size(1, 4)}
    return s.finish(name, [source], [s.like(source)], "Pool2D", **options)


@recipe(RESIZE_BILINEAR="fbuh", RESIZE_NEAREST_NEIGHBOR="fbuh")
def resize(s: Sketch, name: str) -> bytes:
    source = s.input(s.tensor([s.size(1, 2), *s.shape(2), s.size(1, 2)]))
    options = s.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    inputs = [source, s.integers(s.shape(2, 1, 7))]
    return s.finish(name, inputs, [s.like(source)], table_of(name), **options)


@recipe(MEAN="fbuhi", SUM="fi/h/bu", REDUCE_PROD="f", REDUCE_MAX="fbuhi", REDUCE_MIN="fbuhi")
@recipe(REDUCE_ANY="?", REDUCE_ALL="?")
def reduction(s: Sketch, name: str) -> bytes:
    shape, keep = s.shape(s.size(2, 4), 1, 3), s.pick(False, True)
    axes = s.random.choice(len(shape), s.size(1, 2), replace=False) - s.pick(0, len(shape))
    reduced = np.zeros(shape).sum(tuple(axes), keepdims=keep).shape
    source = s.input(s.tensor(shape))
    output = s.tensor(reduced) if name == "MEAN" else s.like(source, reduced)
    if (
        name == "SUM" and s.kind in QUANTISED
    ):  # Wide enough for every sum: TFLite does not saturate.
        output = s.tensor(reduced, scale=s.scales(source) * s.random.uniform(26, 30))
    return s.finish(name, [source, s.integers(axes)], [output], "Reducer", keepDims=keep)


@recipe(ARG_MAX="fbui", ARG_MIN="fbui")
def arg_extreme(s: Sketch, name: str) -> bytes:
    inputs = [s.input(s.tensor(s.shape(3))), s.integers([s.size(-3, 2)])]
    kind, code = s.pick(("int32", 2), ("int64", 4))
    return s.finish(name, inputs, [s.tensor([], kind)], table_of(name), outputType=code)
