"""A recipe for random models of each operator, and the types in which each runtime judges it.

TensorFlow works out the shapes of outputs, so most recipes leave them out, and thereby test that
Carina works out the same. TFLite Micro has to be told them.
"""

from . import layers, movement, pointwise, recurrent
from .recipes import Case

CASES: list[Case] = [
    case for module in (pointwise, layers, movement, recurrent) for case in module.recipe.cases
]
