#!/usr/bin/env python3
"""Makes small TOSA files: a folder of them for tosa_compare.py, or the tests' recorded cases."""

import argparse
from pathlib import Path

from records import MODEL, NAME, REFUSAL, RUN, record
from tosa_cases import CASES, Case
from tosa_reference import Reference

RECORDED_INFERENCES = 2


def recording(case: Case, seed: int) -> bytes:
    """The name, the file and any refusal then, for each inference, inputs, RUN and outputs.

    A TOSA file does not number its tensors, so the inputs and then the outputs are counted.
    """
    contents = case.model(seed)
    records = [record(NAME, f"{case.name}_{seed}".encode()), record(MODEL, contents)]
    if case.refusal:
        records.append(record(REFUSAL, case.refusal.encode()))
    reference = Reference(contents)
    for inputs, results in reference.inferences(seed, RECORDED_INFERENCES):
        records += [*(record(i, value.tobytes()) for i, value in enumerate(inputs)), record(RUN)]
        outputs = enumerate(reference.outputs, len(inputs))
        records += [record(i, results[name].tobytes()) for i, name in outputs if name in results]
    return b"".join(records)


def main() -> None:
    """Writes the folder or the recording."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="files for each case")
    parser.add_argument("--record", action="store_true", help="write one file, with the results")
    args = parser.parse_args()

    models = [(case, seed) for case in CASES for seed in range(args.seeds)]
    if args.record:
        args.output.write_bytes(b"".join(recording(case, seed) for case, seed in models))
        return
    args.output.mkdir(parents=True, exist_ok=True)
    for case, seed in models:
        (args.output / f"{case.name}_{seed}.tosa").write_bytes(case.model(seed))


if __name__ == "__main__":
    main()
