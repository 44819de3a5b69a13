#!/usr/bin/env python3
"""Compares every tensor that Carina's reference interpreter computes with a TFLite runtime's.

Integers must be equal, and reals equal to within 1e-5 of their tensor's greatest magnitude.
"""

import argparse
import csv
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path

import numpy as np
from records import Array, difference, run_carina
from runtimes import KERNELS, Input, open_oracle
from tensorflow.lite.python import schema_py_generated as schema

# Some kernels refuse negative values or large indices, so each model gets every kind that it takes.
SPREADS = ("whole", "positive", "small", "indices")
INFERENCES = 2  # The second one shows whether state carries over.


def make_values(form: Input, spread: str, random: np.random.Generator) -> Array:
    """Seeded values for one input."""
    if form.dtype == np.bool_:
        return np.asarray(random.integers(0, 2, form.shape), dtype=np.bool_)
    if np.issubdtype(form.dtype, np.floating):
        low, high = {"whole": (-4.0, 4.0), "small": (-1.0, 1.0)}.get(spread, (0.01, 4.0))
        return np.asarray(random.uniform(low, high, form.shape), dtype=form.dtype)
    # Arithmetic on wider values would overflow, which TFLite leaves undefined.
    least = max(int(np.iinfo(form.dtype).min), -(1 << 15))
    most = min(int(np.iinfo(form.dtype).max), (1 << 15) - 1)
    reach = (most - least) // 16
    first, last = {
        "whole": (least, most),
        "positive": (form.zero_point + 1, most),
        "small": (form.zero_point - reach, form.zero_point + reach),
        "indices": (0, 1) if np.dtype(form.dtype).itemsize > 2 else (least, most),
    }[spread]
    values = random.integers(min(first, last), last, form.shape, endpoint=True)
    return np.asarray(np.clip(values, least, most), dtype=form.dtype)


def usable_inputs(model: Path, kernels: str, seed: int) -> list[list[Array]]:
    """The inputs of a series of inferences that the oracle accepts."""
    random = np.random.default_rng(seed)
    oracle = open_oracle(model, kernels)
    runs = []
    for spread in SPREADS * INFERENCES:
        values = [make_values(form, spread, random) for form in oracle.inputs]
        try:
            oracle.invoke(values)
        except RuntimeError:
            continue
        runs.append(values)
    if not runs:
        raise RuntimeError("it refuses every input")
    return runs


def judge(program: Path, model: Path, kernels: str, seed: int) -> tuple[str, str]:
    """An outcome and its details."""
    try:
        runs = usable_inputs(model, kernels, seed)
    except (RuntimeError, ValueError) as error:
        return "unjudged", " ".join(str(error).split())[:160]
    oracle = open_oracle(model, kernels)
    count = 0
    try:
        for values, tensors in zip(runs, run_carina([program, model], runs), strict=True):
            oracle.invoke(values)
            for index, (_, found) in tensors.items():
                if fault := difference(oracle.tensor(index), found):
                    return "DIFFERS", f"tensor {index} {fault}"
            count = len(tensors)
    except ChildProcessError as error:
        return "FAILS", str(error)
    return "agrees", f"{count} tensors, {len(runs)} inferences"


def judge_apart(program: Path, model: Path, kernels: str, seed: int) -> tuple[str, str]:
    """Both runtimes end the process on some models, so each model gets a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(judge, program, model, kernels, seed).result()
        except BrokenProcessPool:
            return "unjudged", "the oracle crashed"


@cache
def index_of(folder: Path) -> dict[str, str]:
    """The first and last columns of the folder's index.tsv: models, and their kernels or "none"."""
    index = folder / "index.tsv"
    rows = csv.reader(index.read_text().splitlines() if index.exists() else [], delimiter="\t")
    return {row[0]: row[-1] for row in rows}


def kernels_for(model: Path) -> str:
    """TFLite Micro judges LSTMs, where the two runtimes differ, and what TensorFlow cannot run."""
    listed = index_of(model.parent).get(model.stem, "reference")
    codes = schema.ModelT.InitFromPackedBuf(model.read_bytes()).operatorCodes
    lstm = schema.BuiltinOperator.UNIDIRECTIONAL_SEQUENCE_LSTM
    recurrent = any(lstm in (code.builtinCode, code.deprecatedBuiltinCode) for code in codes)
    return listed if listed in KERNELS and not recurrent else "micro"


def main() -> int:
    """Prints a line for each model, and fails if any differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="models, or folders of them")
    parser.add_argument("--program", type=Path, default=Path("build/dump_tensors"))
    parser.add_argument("--kernels", choices=KERNELS, help="default: what suits each model")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    totals: Counter[str] = Counter()
    for path in args.paths:
        for model in sorted(path.glob("*.tflite")) if path.is_dir() else [path]:
            kernels = args.kernels or kernels_for(model)
            outcome, details = judge_apart(args.program, model, kernels, args.seed)
            totals[outcome] += 1
            print(f"{outcome:9}{model.stem} ({kernels}): {details}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(totals.items())))
    return 1 if totals["DIFFERS"] or totals["FAILS"] else 0


if __name__ == "__main__":
    sys.exit(main())
