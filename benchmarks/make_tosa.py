"""Converts a .tflite file to TOSA with Arm's converter. Needs the packages in requirements.txt.

Writes FOLDER/MODEL.tosa, and beside it the .tflite file that was converted: its shapes are fixed,
and its float inputs and outputs, which TOSA's integer profile lacks, are cut off.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import flatbuffers
from tensorflow.lite.python import schema_py_generated as schema

PROGRAMS = Path(sys.executable).parent


def cut_float_edges(model: schema.ModelT) -> None:
    graph = model.subgraphs[0]
    inputs, outputs, kept = list(graph.inputs), list(graph.outputs), []
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        kind = max(code.builtinCode, code.deprecatedBuiltinCode)
        if (
            kind == schema.BuiltinOperator.QUANTIZE
            and operator.inputs[0] in inputs
            and graph.tensors[operator.inputs[0]].type == schema.TensorType.FLOAT32
        ):
            inputs[inputs.index(operator.inputs[0])] = operator.outputs[0]
        elif kind == schema.BuiltinOperator.DEQUANTIZE and operator.outputs[0] in outputs:
            outputs[outputs.index(operator.outputs[0])] = operator.inputs[0]
        else:
            kept.append(operator)
    graph.inputs, graph.outputs, graph.operators, model.signatureDefs = inputs, outputs, kept, None


def prepared(source: Path) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(source.read_bytes())
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            tensor.shapeSignature = None
    cut_float_edges(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def convert(source: Path, target: Path) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        bytecode = f"{folder}/model.mlirbc"
        passes = [
            "--tosa-convert-integer-type-to-signless",
            f"--tosa-serialize=tosa-flatbuffer-filename={target}",
        ]
        steps: list[list[Path | str]] = [
            [PROGRAMS / "tosa-converter-for-tflite", source, "-o", bytecode],
            [PROGRAMS / "tosa-opt", bytecode, *passes, "-o", f"{folder}/unused"],
        ]
        return all(subprocess.run(step, check=False).returncode == 0 for step in steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files go")
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for source in arguments.models:
        copy = arguments.folder / source.name
        if copy.exists() and copy.samefile(source):
            parser.error(f"{source} would be overwritten; choose another folder")
        copy.write_bytes(prepared(source))
        target = copy.with_suffix(".tosa")
        if not convert(copy, target):
            target.unlink(missing_ok=True)
            print(f"{source}: the converter does not take it", file=sys.stderr)


if __name__ == "__main__":
    main()
