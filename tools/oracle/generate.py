#!/usr/bin/env python3
"""Makes one-operator models: a folder of them for compare.py, or the unit tests' recorded cases."""

import tempfile
from pathlib import Path

from cases import CASES
from cases.recipes import Case
from compare import usable_inputs
from generation import generate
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
    """A folder also gets an index of the kernels that judge each model."""
    if written := generate(__doc__, CASES, ".tflite", recording):
        rows = (f"{path.stem}\t{case.kernels}\n" for path, case in written.items())
        next(iter(written)).with_name("index.tsv").write_text("".join(rows))


if __name__ == "__main__":
    main()
