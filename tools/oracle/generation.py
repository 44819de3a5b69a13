"""The command line that both generators of cases have."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def generate(
    description: str, cases: Sequence[Any], suffix: str, recording: Callable[[Any, int], bytes]
) -> dict[Path, Any]:
    """Writes a recording, or a folder of models. Gives the case of each model's file."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("output", type=Path)
    parser.add_argument("--seeds", type=int, default=1, help="models for each case")
    parser.add_argument("--record", action="store_true", help="write one file, with the results")
    args = parser.parse_args()

    models = [(case, seed) for case in cases for seed in range(args.seeds)]
    if args.record:
        args.output.write_bytes(b"".join(recording(case, seed) for case, seed in models))
        return {}
    args.output.mkdir(parents=True, exist_ok=True)
    written = {}
    for case, seed in models:
        path = args.output / f"{case.name}_{seed}{suffix}"
        path.write_bytes(case.model(seed))
        written[path] = case
    return written
