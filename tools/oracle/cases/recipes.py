"""How recipes are listed, and what several kinds of them share."""

from collections.abc import Callable
from dataclasses import dataclass
from zlib import crc32

from one_operator import Sketch

Recipe = Callable[[Sketch, str], bytes]
KINDS = {"f": "float32", "b": "int8", "u": "uint8", "h": "int16", "i": "int32", "?": "bool"}


@dataclass
class Case:
    """One operator in one type."""

    operator: str
    kind: str
    kernels: str
    recipe: Recipe

    @property
    def name(self) -> str:
        """Unique among the cases."""
        return f"{self.operator.lower()}_{self.kind}"

    def model(self, seed: int) -> bytes:
        """The model that a seed stands for."""
        return self.recipe(Sketch(self.kind, [seed, crc32(self.name.encode())]), self.operator)


class Recipes:
    """A decorator that gathers the cases of one module."""

    def __init__(self) -> None:
        self.cases: list[Case] = []

    def __call__(self, **kinds: str) -> Callable[[Recipe], Recipe]:
        """Lists a recipe for operators, with letters of KINDS: "reference/micro/default"."""

        def register(function: Recipe) -> Recipe:
            for operator, letters in kinds.items():
                for kernels, group in zip(
                    ("reference", "micro", "default"), letters.split("/"), strict=False
                ):
                    self.cases += (Case(operator, KINDS[each], kernels, function) for each in group)
            return function

        return register


def table_of(name: str) -> str:
    """The usual name of an operator's options."""
    return name.title().replace("_", "").replace("2d", "2D")


def broadcast_shapes(s: Sketch, count: int) -> tuple[list[int], list[list[int]]]:
    """A shape, and some that broadcast to it."""
    whole = s.shape(s.size(2, 4), 2, 3)
    parts = [[s.pick(1, n, n, n) for n in whole[s.size(0, 1) :]] for _ in range(count - 1)]
    parts.insert(s.size(0, count - 1), whole)
    return whole, parts
