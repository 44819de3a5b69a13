#!/usr/bin/env python3
"""Makes small TOSA files: a folder of them for tosa_compare.py, or the tests' recorded cases."""

from generation import generate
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


if __name__ == "__main__":
    generate(__doc__, CASES, ".tosa", recording)
