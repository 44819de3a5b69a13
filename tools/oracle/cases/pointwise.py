"""Functions of elements and of rows."""

from one_operator import QUANTISED, Sketch

from .recipes import Recipes, broadcast_shapes, table_of

recipe = Recipes()


def fixed_output(s: Sketch, name: str, shape: list[int]) -> int:
    """An output, with the quantisation that TFLite demands of the operator."""
    least = {"int8": -128, "uint8": 0}.get(s.kind, 0)
    if s.kind == "int16" and name in ("LOGISTIC", "TANH", "SOFTMAX"):
        return s.tensor(shape, scale=2**-15)
    demands = {
        "LOGISTIC": (1 / 256, least),
        "SOFTMAX": (1 / 256, least),
        "TANH": (1 / 128, least + 128),
        "L2_NORMALIZATION": (1 / 128, least + 128),
        "LOG_SOFTMAX": (1 / 16, least + 255),
    }
    return s.tensor(shape, "", *demands.get(name, (None, None)))


@recipe(RELU="fbuh", RELU6="fbuh", RELU_N1_TO_1="fbu", RELU_0_TO_1="fbu", LEAKY_RELU="fbuh")
@recipe(HARD_SWISH="fbu", LOGISTIC="fbuh", TANH="fbuh", ELU="//fb", GELU="fbu", EXP="fbh")
@recipe(LOG="fbh", SQRT="f", RSQRT="fbh", SQUARE="f", ABS="fbhi", NEG="fi", SIN="f", COS="f")
@recipe(FLOOR="f", CEIL="//f", ROUND="//f", LOGICAL_NOT="?", ZEROS_LIKE="fi")
def function(s: Sketch, name: str) -> bytes:
    scale = s.pick(s.scale(), s.scale(), s.scale(20), 2**-12, 2**-11) if s.kind == "int16" else None
    operands = [s.input(s.tensor([40], scale=scale))], [fixed_output(s, name, [40])]
    if name == "LEAKY_RELU":
        return s.finish(name, *operands, "LeakyRelu", alpha=s.pick(0.1, 0.01, 1.3, -0.4))
    if name == "GELU":
        return s.finish(name, *operands, "Gelu", approximate=s.pick(False, True))
    return s.finish(name, *operands)


@recipe(SOFTMAX="fbuh", LOG_SOFTMAX="fbu", L2_NORMALIZATION="fbu")
def row_function(s: Sketch, name: str) -> bytes:
    shape = [s.size(1, 3), s.size(1, 30)]
    source = s.input(
        s.tensor(shape, scale=s.scale(s.pick(1, 8, 40)) if s.kind in QUANTISED else None)
    )
    operands = [source], [fixed_output(s, name, shape)]
    if name == "SOFTMAX":
        return s.finish(name, *operands, "Softmax", beta=s.pick(1, 0.7))
    return s.finish(name, *operands, "L2Norm" if name == "L2_NORMALIZATION" else "")


@recipe(QUANTIZE="fuh/b", DEQUANTIZE="buh", CAST="fbuhi?")
def conversion(s: Sketch, name: str) -> bytes:
    targets = {
        "QUANTIZE": {"int16": ("int8", "int16", "int32"), "uint8": ("int8", "uint8")}.get(
            s.kind, QUANTISED
        ),
        "DEQUANTIZE": ("float32",),
        "CAST": ("float32", "int16", "int32", "int64", "bool"),
    }[name]
    kind = s.pick(*targets)
    output = s.tensor(
        [40], kind, s.scale(kind="int16") if name == "QUANTIZE" and kind == "int32" else None
    )
    return s.finish(name, [s.input(s.tensor([40]))], [output])


@recipe(ADD="fbuhi", SUB="fbuhi", MUL="fbuhi", SQUARED_DIFFERENCE="fb/h", PRELU="fbu")
@recipe(MAXIMUM="fbuhi", MINIMUM="fbuhi", LOGICAL_AND="?", LOGICAL_OR="?")
def arithmetic(s: Sketch, name: str) -> bytes:
    whole, parts = broadcast_shapes(s, 2)
    output = s.tensor(whole)
    if name == "PRELU":
        parts.sort(key=lambda part: part != whole)
    if name in ("MAXIMUM", "MINIMUM"):
        return s.finish(name, [s.input(s.like(output, part)) for part in parts], [output])
    inputs = [s.input(s.tensor(part)) for part in parts]
    if name in ("ADD", "SUB") and s.kind == "int16" and s.pick(False, True):
        powers = s.pick((12, 12), (12, 15), (14, 12))
        inputs = [s.tensor(whole, scale=2.0**-power) for power in powers]
        s.graph.inputs, output = inputs, s.tensor(whole, scale=2**-12)
    if name in ("ADD", "SUB", "MUL"):
        return s.finish(
            name, inputs, [output], table_of(name), fusedActivationFunction=s.size(0, 3)
        )
    return s.finish(name, inputs, [output])


@recipe(DIV="fui/b", FLOOR_DIV="fi", FLOOR_MOD="fi", POW="fi")
def division(s: Sketch, name: str) -> bytes:
    values = s.random.integers(1, 3 if name == "POW" else 9, 6)
    signs = 1 if name == "POW" or s.kind == "uint8" else s.random.choice([-1, 1], 6)
    divisor = s.filled(s.tensor([6], zero=0), values * signs * (0.75 if s.kind == "float32" else 1))
    # A coarser output would need a shift of over 31 bits, which TFLite leaves undefined.
    output = s.tensor([7, 6], scale=s.scale(2) if s.kind in QUANTISED else None)
    return s.finish(name, [s.input(s.tensor([7, 6])), divisor], [output], "Div" * (name == "DIV"))


@recipe(EQUAL="fbui", NOT_EQUAL="fbui", LESS="fbuhi", LESS_EQUAL="fbui")
@recipe(GREATER="fbui", GREATER_EQUAL="fbuhi")
def comparison(s: Sketch, name: str) -> bytes:
    inputs = [s.input(s.tensor(part)) for part in broadcast_shapes(s, 2)[1]]
    return s.finish(name, inputs, [s.tensor([], "bool")])


@recipe(SELECT="fbh", SELECT_V2="fbh")
def select(s: Sketch, name: str) -> bytes:
    whole, parts = broadcast_shapes(s, 3)
    if name == "SELECT":
        parts = [s.pick(whole, whole[:1]), whole, whole]
    output = s.tensor([])
    values = [s.input(s.like(output, part)) for part in parts[1:]]
    return s.finish(name, [s.input(s.tensor(parts[0], "bool")), *values], [output])
