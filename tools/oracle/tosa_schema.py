"""Python bindings for TOSA files, generated on import from the schema that tosa-tools ships."""

import importlib.util
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeAlias

import flatbuffers
import numpy as np

Generated: TypeAlias = Any

TOOLS = Path(str(files("tosa_tools") / "bin"))


def _generate() -> Generated:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--python", "--gen-object-api", "--gen-onefile", "-o", folder]
        subprocess.run(
            [TOOLS / "flatc", *flags, TOOLS / "tosa.fbs"], check=True, capture_output=True
        )
        spec = importlib.util.spec_from_file_location("tosa", Path(folder, "tosa_generated.py"))
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


schema = _generate()

NUMPY_TYPES: dict[int, type[np.generic]] = {
    schema.DType.BOOL: np.bool_,
    schema.DType.INT8: np.int8,
    schema.DType.INT16: np.int16,
    schema.DType.INT32: np.int32,
    schema.DType.INT48: np.int64,
    schema.DType.INT64: np.int64,
    schema.DType.FP32: np.float32,
}


def serialise(graph: Generated) -> bytes:
    """The file that holds a `TosaGraphT`."""
    builder = flatbuffers.Builder()
    builder.Finish(graph.Pack(builder), b"TOSA")
    return bytes(builder.Output())


def shape_of(tensor: Generated) -> tuple[int, ...]:
    """The dimensions of a `TosaTensorT`."""
    return () if tensor.shape is None else tuple(map(int, tensor.shape))
