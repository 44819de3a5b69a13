"""Operators that move values or work on shapes."""

from collections.abc import Iterator

import numpy as np
from one_operator import Sketch

from .recipes import Recipes, broadcast_shapes, table_of

recipe = Recipes()


@recipe(CONCATENATION="fbuh", PACK="fbi")
def join(s: Sketch, name: str) -> bytes:
    shape, axis, output = s.shape(3, 1, 3), s.size(-3, 2), s.tensor([])
    inputs = []
    for _ in range(s.size(1, 3)):
        shape[axis] = shape[axis] if name == "PACK" else s.size(1, 3)
        inputs.append(s.input(s.tensor(shape) if s.kind == "uint8" else s.like(output, shape)))
    options = {"valuesCount": len(inputs)} if name == "PACK" else {}
    return s.finish(name, inputs, [output], table_of(name), axis=axis, **options)


@recipe(SPLIT="fb", SPLIT_V="fb", UNPACK="fb")
def parting(s: Sketch, name: str) -> bytes:
    shape, axis, count = s.shape(3, 1, 3), s.size(-3, 2), s.size(2, 3)
    sizes = s.shape(count, 1, 3)
    shape[axis] = {"SPLIT": 2 * count, "SPLIT_V": sum(sizes), "UNPACK": count}[name]
    source = s.input(s.tensor(shape))
    outputs = [s.like(source) for _ in range(count)]
    if name == "UNPACK":
        return s.finish(name, [source], outputs, "Unpack", num=count, axis=axis)
    sizes[1] = s.pick(-1, sizes[1])
    at = s.integers(axis)
    inputs = [at, source] if name == "SPLIT" else [source, s.integers(sizes), at]
    return s.finish(name, inputs, outputs, table_of(name), numSplits=count)


@recipe(STRIDED_SLICE="fbhi")
def strided_slice(s: Sketch, name: str) -> bytes:
    source = s.input(s.tensor(s.shape(3, 4, 5)))
    steps = [s.pick(1, 1, 2, -1, -2) for _ in range(3)]
    ends = [[s.pick(0, 1, -4), s.pick(3, -1, 9)][:: 1 if step > 0 else -1] for step in steps]
    special, entry = s.pick("shrinkAxisMask", "newAxisMask", "ellipsisMask"), s.size(0, 3)
    options = {"beginMask": s.size(0, 7), "endMask": s.size(0, 7)}
    if entry < 3:
        options[special], steps[entry], ends[entry] = 1 << entry, 1, [s.size(-2, 2), 0]
    inputs = [source, *map(s.integers, (*np.transpose(ends), steps))]
    return s.finish(name, inputs, [s.like(source)], "StridedSlice", **options)


def parameters(s: Sketch, name: str, source: int, shape: list[int]) -> Iterator[int]:
    """The constants that say how an operator rearranges `source`."""
    rank = len(shape)
    if name == "SLICE":
        yield from (s.integers(s.shape(rank, 0, 1)), s.integers([s.pick(1, -1) for _ in shape]))
    elif name in ("PAD", "PADV2", "MIRROR_PAD"):
        yield s.integers([s.shape(2, 0, 1) for _ in shape])
        if name == "PADV2":
            yield s.filled(s.like(source, [1]))
    else:
        yield s.integers(
            {
                "TRANSPOSE": s.random.permutation(rank),
                "REVERSE_V2": [s.size(0, rank - 1)],
                "TILE": s.shape(rank, 1, 2),
                "BROADCAST_TO": [2, *shape],
                "EXPAND_DIMS": s.size(-rank - 1, rank),
                "RESHAPE": [shape[-1], -1],
                "GATHER_ND": [s.shape(2, 0, 1) for _ in range(3)],
            }[name]
        )


@recipe(SLICE="fb", PAD="fbuh", PADV2="fb", MIRROR_PAD="fb", TRANSPOSE="fbh", REVERSE_V2="fb")
@recipe(TILE="fb", BROADCAST_TO="fb", EXPAND_DIMS="b", RESHAPE="b", GATHER_ND="fb")
def rearrangement(s: Sketch, name: str) -> bytes:
    shape = s.shape(s.size(2, 3), 2, 3)
    source = s.input(s.tensor(shape))
    output = s.like(source, [1, 1] if name == "RESHAPE" else [])
    operands = [source, *parameters(s, name, source, shape)], [output]
    if name == "MIRROR_PAD":
        return s.finish(name, *operands, "MirrorPad", mode=s.size(0, 1))
    return s.finish(name, *operands)


@recipe(SQUEEZE="b")
def squeeze(s: Sketch, name: str) -> bytes:
    source = s.input(s.tensor([1, s.size(2), 1, s.size(2)]))
    return s.finish(name, [source], [s.like(source)], "Squeeze")


@recipe(GATHER="fbh")
def gather(s: Sketch, name: str) -> bytes:
    shape, batch = s.shape(3, 2, 3), s.size(0, 1)
    source = s.input(s.tensor(shape))
    indices = s.integers(s.random.integers(0, 2, shape[:batch] + s.shape(s.size(0, 2), 1, 2)))
    options = {"axis": s.pick(batch, 2, -1), "batchDims": batch}
    return s.finish(name, [source, indices], [s.like(source)], "Gather", **options)


@recipe(SCATTER_ND="fbi")
def scatter(s: Sketch, name: str) -> bytes:
    updates = s.input(s.tensor([5, 2]))
    inputs = [s.integers(s.random.integers(0, 3, [5, 2])), updates, s.integers([3, 3, 2])]
    return s.finish(name, inputs, [s.like(updates)])


@recipe(DEPTH_TO_SPACE="fb", SPACE_TO_DEPTH="fb")
def depth_blocks(s: Sketch, name: str) -> bytes:
    block, (n, h, w, c) = s.size(2, 3), s.shape(4, 1, 2)
    folded = name == "DEPTH_TO_SPACE"
    source = s.input(s.tensor([n, h, w, c * block**2] if folded else [n, h * block, w * block, c]))
    return s.finish(name, [source], [s.like(source)], table_of(name), blockSize=block)


@recipe(SPACE_TO_BATCH_ND="fb", BATCH_TO_SPACE_ND="fb")
def batch_blocks(s: Sketch, name: str) -> bytes:
    blocks = s.shape(s.size(1, 2), 2, 3)
    margins = [s.shape(2, 0, 1) for _ in blocks]
    shape = [2 * int(np.prod(blocks)), *[2] * len(blocks), 2]
    if name == "SPACE_TO_BATCH_ND":
        shape = [2, *(2 * b - sum(m) for b, m in zip(blocks, margins, strict=True)), 2]
    source = s.input(s.tensor(shape))
    return s.finish(name, [source, s.integers(blocks), s.integers(margins)], [s.like(source)])


@recipe(SHAPE="b", FILL="fi", RANGE="fi", BROADCAST_ARGS="i")
def shape_arithmetic(s: Sketch, name: str) -> bytes:
    source = s.input(s.tensor(s.shape(3) if name == "SHAPE" else []))
    if name == "SHAPE":
        return s.finish(name, [source], [s.tensor([], "int32")], "Shape", outType=2)
    if name == "FILL":
        inputs = [s.integers(s.shape(2)), source]
    elif name == "RANGE":
        step = s.pick(1.5, 3, -2)
        inputs = [s.filled(s.tensor([]), v) for v in (2, 2 + step * s.size(2) + 1, step)]
    else:
        inputs = [s.integers(part) for part in broadcast_shapes(s, 2)[1]]
    return s.finish(name, inputs, [s.tensor([])])
