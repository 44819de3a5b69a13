"""Recipes for random TOSA files: each operator, the idioms of exporters, and what is refused."""

from . import fusions, idioms, layers, movement, pointwise, refusals
from .recipes import CASES, Case

__all__ = ["CASES", "Case", "fusions", "idioms", "layers", "movement", "pointwise", "refusals"]
