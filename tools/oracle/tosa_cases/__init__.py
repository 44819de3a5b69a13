"""Recipes for random TOSA files: each operator, the idioms of exporters, and what is refused."""

from . import idioms, layers, movement, pointwise, refusals
from .recipes import CASES, Case

__all__ = ["CASES", "Case", "idioms", "layers", "movement", "pointwise", "refusals"]
