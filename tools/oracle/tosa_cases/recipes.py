"""How recipes are listed, and what several kinds of them share."""

from collections.abc import Callable
from dataclasses import dataclass
from zlib import crc32

from tosa_sketch import Shape, Sketch, Value

Recipe = Callable[[Sketch, str, str], Value | tuple[Value, ...]]
KINDS = {"b": "INT8", "h": "INT16", "i": "INT32", "?": "BOOL"}


@dataclass
class Case:
    """One variant of a recipe in one type."""

    variant: str
    kind: str
    recipe: Recipe
    refusal: str  # Part of the message with which an Ethos-U55 must refuse it.

    @property
    def name(self) -> str:
        """Unique among the cases."""
        return f"{self.variant}_{self.kind}".lower()

    def model(self, seed: int) -> bytes:
        """The file that a seed stands for."""
        sketch = Sketch([seed, crc32(self.name.encode())])
        outputs = self.recipe(sketch, self.variant, self.kind)
        return sketch.finish(*outputs) if isinstance(outputs, tuple) else sketch.finish(outputs)


CASES: list[Case] = []


def recipe(refusal: str = "", **variants: str) -> Callable[[Recipe], Recipe]:
    """Lists a recipe's variants, each with letters of KINDS. Operators are in capitals."""

    def register(function: Recipe) -> Recipe:
        for variant, letters in variants.items():
            CASES.extend(Case(variant, KINDS[letter], function, refusal) for letter in letters)
        return function

    return register


def anything(s: Sketch, kind: str, shape: Shape) -> Value:
    """Values that span their type. `verify` draws small int32 inputs, so those come in halves."""
    if kind != "INT32":
        return s.input(kind, shape)
    high, low = (s.cast(s.input("INT16", shape), kind) for _ in range(2))
    moved = s.multiply(high, s.constant(kind, 1 << 16, len(shape)))
    return s.apply("ADD", moved, s.apply("ADD", low, s.constant(kind, 1 << 15, len(shape))))


def bounded(s: Sketch, kind: str, shape: Shape, most: int) -> Value:
    """Values from 0 to `most` that are not constant."""
    return s.cast(s.table(s.input("INT8", shape), (0, most)), kind)


def operands(s: Sketch, kind: str) -> tuple[Value, Value]:
    """Two that broadcast; either may be the smaller, and that may be a constant."""
    shape = s.any_shape()
    whole, thin = (
        anything(s, kind, shape),
        s.pick(s.input, s.input, s.noise)(kind, s.thinned(shape)),
    )
    return s.pick((whole, thin), (thin, whole))
