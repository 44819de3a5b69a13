"""The runtimes that judge Carina's reference interpreter, behind one form."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from records import Array
from tensorflow.lite.python import schema_py_generated as schema
from tflite_micro.python.tflite_micro import runtime


@dataclass
class Input:
    """What is needed to make up values for one input of a model."""

    shape: tuple[int, ...]
    dtype: Any
    zero_point: int

    @staticmethod
    def described(details: dict[str, Any]) -> "Input":
        """Reads the description that either runtime gives."""
        points = details["quantization_parameters"]["zero_points"]
        return Input(
            tuple(details["shape"]), details["dtype"], int(points[0]) if len(points) else 0
        )


class TensorFlow:
    """TensorFlow Lite with its reference kernels, or its default ones without delegates."""

    def __init__(self, model: Path, *, reference: bool) -> None:
        kinds = tf.lite.experimental.OpResolverType
        self._interpreter = tf.lite.Interpreter(
            model_path=str(model),
            num_threads=1,
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=(
                kinds.BUILTIN_REF if reference else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            ),
        )
        self._interpreter.allocate_tensors()
        self.inputs = [Input.described(d) for d in self._interpreter.get_input_details()]

    def invoke(self, values: list[Array]) -> None:
        """Runs one inference."""
        for details, value in zip(self._interpreter.get_input_details(), values, strict=True):
            self._interpreter.set_tensor(details["index"], value)
        self._interpreter.invoke()

    def tensor(self, index: int) -> Array:
        """Any tensor of the latest inference."""
        return np.array(self._interpreter.get_tensor(index))


class Micro:
    """TensorFlow Lite Micro, built with its reference kernels."""

    def __init__(self, model: Path) -> None:
        contents = model.read_bytes()
        self._interpreter = runtime.Interpreter.from_bytes(
            contents,
            arena_size=1 << 28,
            intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
        )
        count = schema.Model.GetRootAs(contents, 0).Subgraphs(0).InputsLength()
        self.inputs = [
            Input.described(self._interpreter.get_input_details(i)) for i in range(count)
        ]

    def invoke(self, values: list[Array]) -> None:
        """Runs one inference."""
        for position, value in enumerate(values):
            self._interpreter.set_input(value, position)
        self._interpreter.invoke()

    def tensor(self, index: int) -> Array:
        """Any tensor of the latest inference."""
        return np.array(self._interpreter.GetTensor(index, 0)["tensor_data"])


KERNELS = ("reference", "default", "micro")


def open_oracle(model: Path, kernels: str) -> TensorFlow | Micro:
    """The runtime that has these kernels."""
    return Micro(model) if kernels == "micro" else TensorFlow(model, reference=kernels != "default")
