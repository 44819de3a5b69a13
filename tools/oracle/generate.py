#!/usr/bin/env python3
"""Makes one-operator models: a folder of them for compare.py, or the unit tests' recorded cases."""

import argparse
import tempfile
from pathlib import Path

from cases import CASES
from cases.recipes import Case
from compare import usable_inputs
from records import MODEL, NAME, RUN, record
from runtimes import open_oracle
from tensorflow.lite.python import schema_py_generated as schema

RECORDED_INFERENCES = 2


def recording(case: Case, seed: int) -> bytes:
    """The name and model of a case then, for each inference, its inputs, RUN and its outputs."""
    contents = case.model(seed)
    graph = schema.ModelT.InitFromPackedBuf(contents).subgraphs[0]
    records = [record(NAME, f"{case.name}_{seed}".encode()), record(MODEL, contents)]
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "case.tflite")
        model.write_bytes(contents)
        runs = usable_inputs(model, case.kernels, seed)
        oracle = open_oracle(model, case.kernels)
    for values in runs[:RECORDED_INFERENCES]:
        oracle.invoke(values)
        records += [record(i, v.tobytes()) for i, v in zip(graph.inputs, values, strict=True)]
        records += [record(RUN), *(record(i, oracle.tensor(i).tobytes()) for i in graph.outputs)]
    return b"".join(records)


def main() -> None:
    """Writes the folder or the recording."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="models for each operator and type")
    parser.add_argument("--record", action="store_true", help="write one file, with the results")
    args = parser.parse_args()

    models = [(case, seed) for case in CASES for seed in range(args.seeds)]
    if args.record:
        args.output.write_bytes(b"".join(recording(case, seed) for case, seed in models))
        return
    args.output.mkdir(parents=True, exist_ok=True)
    for case, seed in models:
        (args.output / f"{case.name}_{seed}.tflite").write_bytes(case.model(seed))
    rows = (f"{case.name}_{seed}\t{case.kernels}\n" for case, seed in models)
    (args.output / "index.tsv").write_text("".join(rows))


if __name__ == "__main__":
    main()
