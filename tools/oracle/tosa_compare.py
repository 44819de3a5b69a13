#!/usr/bin/env python3
"""Compares Carina's results for TOSA files with those of the TOSA reference model, bit for bit.

Every tensor that Carina's interpreter computes is compared with the one of the same name. For each
accelerator the file is then compiled, and the simulated stream's outputs are compared too.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from records import Array, difference, run_carina
from tosa_reference import SPREADS, Reference

Verdict = tuple[str, str]
FAILURES = ("DIFFERS", "FAILS")


class Judge:
    """The reference model's results for one file."""

    def __init__(self, program: Path, model: Path, seed: int = 0, inferences: int = 2) -> None:
        reference = Reference(model.read_bytes(), every_tensor=True)
        self._command = [program, model]
        self._outputs = set(reference.outputs)
        runs = reference.inferences(seed, inferences)
        self._inputs = [values for values, _ in runs]
        self._expected = [results for _, results in runs]

    def verdict(self, *compiled: Path) -> Verdict:
        """On the interpreter or, given a compiled file, on its simulation."""
        try:
            runs = list(run_carina([*self._command, *compiled], self._inputs))
        except ChildProcessError as error:
            return "FAILS", str(error)
        for expected, tensors in zip(self._expected, runs, strict=True):
            found = {name: value for name, value in tensors.values() if name in expected}
            if fault := next(self._faults(expected, found), None):
                return "DIFFERS", fault
        return "agrees", f"{len(found)} tensors, {len(runs)} inferences"

    def _faults(self, expected: dict[bytes, Array], found: dict[bytes, bytes]) -> Iterator[str]:
        for name, value in found.items():
            if fault := difference(expected[name], value):
                yield f"{name!r} {fault}"
        missing = (self._outputs & expected.keys()) - found.keys()
        yield from (f"the output {name!r} is missing" for name in missing)


def verdicts(model: Path, args: argparse.Namespace) -> dict[str, Verdict]:
    """For the interpreter and each accelerator."""
    try:
        judge = Judge(args.program, model, args.seed, args.inferences)
    except (RuntimeError, ValueError, KeyError) as error:
        return {"interpreter": ("unjudged", repr(error))}
    reading = subprocess.run([args.program, model], input=b"", capture_output=True, check=False)
    if reading.returncode == 1:
        return {"interpreter": ("refused", reading.stderr.decode(errors="replace"))}
    found = {"interpreter": judge.verdict()}
    if args.exported:
        archive = model.parent / "output" / f"{model.stem}_vela.npz"
        return found | {model.parent.name: judge.verdict(archive)}
    for accelerator in args.accelerators if found["interpreter"][0] == "agrees" else []:
        with tempfile.TemporaryDirectory() as folder:
            flags = [f"--accelerator-config={accelerator}", f"--optimise={args.optimise}"]
            command = [args.carina, model, *flags, "--output-format=raw", f"--output-dir={folder}"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode == 0:
                found[accelerator] = judge.verdict(Path(folder, f"{model.stem}_vela.npz"))
            else:
                found[accelerator] = "refused" if done.returncode == 1 else "FAILS", done.stderr
    return found


def verdicts_apart(model: Path, args: argparse.Namespace) -> dict[str, Verdict]:
    """The reference model ends the process on some files, so each gets a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(verdicts, model, args).result()
        except BrokenProcessPool:
            return {"interpreter": ("unjudged", "the reference model crashed")}


def main() -> int:
    """Prints a line for each comparison, and fails if any differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="TOSA files, or folders of them")
    parser.add_argument("--program", type=Path, default=Path("build/dump_tensors"))
    parser.add_argument("--carina", type=Path, default=Path("build/carina"))
    parser.add_argument("--accelerators", nargs="*", default=["ethos-u55-128", "ethos-u85-256"])
    parser.add_argument(
        "--exported", action="store_true", help="simulate what pytorch_export.py left in output/"
    )
    parser.add_argument("--optimise", default="Performance")
    parser.add_argument("--inferences", type=int, default=len(SPREADS), help="at most")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    totals: Counter[str] = Counter()
    for path in args.paths:
        for model in sorted(path.glob("*.tosa")) if path.is_dir() else [path]:
            for runner, (outcome, details) in verdicts_apart(model, args).items():
                totals[outcome] += 1
                print(f"{outcome:9}{model.stem} ({runner}): {details.strip()}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(totals.items())))
    return 1 if any(totals[outcome] for outcome in FAILURES) else 0


if __name__ == "__main__":
    sys.exit(main())
