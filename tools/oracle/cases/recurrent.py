"""Layers with state."""

from one_operator import Sketch

from .recipes import Recipes

recipe = Recipes()


@recipe(UNIDIRECTIONAL_SEQUENCE_LSTM="/fbh")
def lstm(s: Sketch, name: str) -> bytes:
    (batches, steps), (depth, units), time_major = s.shape(2, 1, 3), s.shape(2, 2, 4), s.size(0, 1)
    leading = [steps, batches] if time_major else [batches, steps]
    source = s.input(s.tensor([*leading, depth]))
    real = s.kind == "float32"
    weights = [
        s.filled(s.tensor([units, n], "" if real else "int8", s.scale(1, "int8"), 0))
        for n in [depth] * 4 + [units] * 4
    ]
    bias_kind = {"int8": "int32", "int16": "int64"}.get(s.kind, "")
    biases = [
        s.filled(s.tensor([units], bias_kind, s.scales(source) * s.scales(w)), reach=3000)
        for w in weights[:4]
    ]
    hidden = s.variable(s.tensor([batches, units], scale=s.scale(1)))
    cell = s.variable(s.tensor([batches, units], "" if real else "int16", 2.0 ** -s.size(10, 14)))
    return s.finish(
        name,
        [source, *weights, -1, -1, -1, *biases, -1, -1, hidden, cell, -1, -1, -1, -1],
        [s.like(hidden, [*leading, units])],
        "UnidirectionalSequenceLSTM",
        fusedActivationFunction=4,
        cellClip=s.pick(0, 0.8, 10),
        timeMajor=bool(time_major),
    )


@recipe(SVDF="fb")
def svdf(s: Sketch, name: str) -> bytes:
    batches, rank, units, memory, depth = *s.shape(2, 1, 2), *s.shape(3, 2, 4)
    wide, sums = ("", "") if s.kind == "float32" else ("int16", "int32")
    source = s.input(s.tensor([batches, depth]))
    features = s.filled(s.tensor([units * rank, depth], scale=s.scale(1), zero=0))
    times = s.filled(s.tensor([units * rank, memory], wide, s.scale(1, "int16")), reach=4000)
    state = s.variable(s.tensor([batches, units * rank * memory], wide))
    bias = s.filled(s.tensor([units], sums, s.scales(state) * s.scales(times)), reach=10**7)
    output = s.tensor([batches, units], scale=s.scale(1))
    inputs = [source, features, times, bias, state]
    return s.finish(name, inputs, [output], "SVDF", rank=rank, fusedActivationFunction=1)
