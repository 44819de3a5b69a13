"""Compares Carina with Vela on a folder of .tflite files, or measures the manual's NPU figures.

For the latter, FOLDER holds models/, ops/ and configs/; see docs/benchmarks.md. The exit status
is 1 if Carina fails on a model or gets one wrong, or if a section cannot run.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import against_vela
import constant_evaluation
import cycle_model
import from_tosa
import scaling
from measure import ROOT, Bench, UnavailableError
from tables import write_into_manual

# Each has a place in the manual, under the same name.
SECTIONS: dict[str, Callable[[Bench], str]] = {
    "shared-sram": against_vela.shared_sram,
    "dedicated-sram": against_vela.dedicated_sram,
    "yolo": against_vela.yolo,
    "operators": against_vela.operators,
    "tosa": from_tosa.tosa,
    "executorch": from_tosa.executorch,
    "compile-speed": against_vela.compile_speed,
    "headline": against_vela.headline,
    "exactness": against_vela.exactness,
    "corstone-300": cycle_model.corstone_300,
    "corstone-320": cycle_model.corstone_320,
    "same-streams": cycle_model.same_streams,
    "silicon": cycle_model.silicon,
    "efforts": constant_evaluation.efforts,
    "constant-evaluation": constant_evaluation.costs,
    "scaling": scaling.commands,
    "scaling-constant-evaluation": scaling.constant_evaluation,
}


def program_at(name: str) -> Path:
    """A Path drops a leading "./", which would turn a local program into one on the PATH."""
    if (found := shutil.which(name)) is None:
        raise argparse.ArgumentTypeError(f"cannot run {name}")
    return Path(found).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--carina", type=program_at, default=str(ROOT / "build/carina"))
    parser.add_argument("--vela", type=program_at, help="default: the newest on PyPI")
    parser.add_argument("--runs", type=int, default=2, help="a time is the least of so many runs")
    parser.add_argument(
        "--work",
        type=Path,
        default=ROOT / "build/benchmarks",
        help="keeps Vela, its outputs and generated models between runs",
    )
    own = parser.add_argument_group("for a folder of .tflite files")
    own.add_argument("--accelerator-config", default="ethos-u55-128")
    own.add_argument("--config", action="append")
    own.add_argument("--system-config", help="default: Arm's high-end system for the NPU")
    own.add_argument("--memory-mode", help="default: as in both compilers")
    own.add_argument("--no-verify", action="store_true", help="skip the slowest step")
    own.add_argument("--output-dir", type=Path, default=Path("output"))
    manual = parser.add_argument_group("for the manual's figures")
    manual.add_argument(
        "--only", nargs="+", choices=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS)
    )
    manual.add_argument("--write", action="store_true", help="put the tables in the manual")
    manual.add_argument("--himax", type=Path, help="a checkout of HimaxWiseEyePlus/YOLOv8_on_WE2")
    manual.add_argument("--exports", type=Path, help="a folder from tools/oracle/pytorch_export.py")
    arguments = parser.parse_args()
    arguments.folder = arguments.folder.absolute()
    arguments.for_manual = (arguments.folder / "models").is_dir()
    if arguments.runs < 1:
        parser.error("--runs must be at least 1")
    if (arguments.only or arguments.write) and not arguments.for_manual:
        parser.error(f"--only and --write need {arguments.folder / 'models'}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    sections = {name: SECTIONS[name] for name in arguments.only or SECTIONS}
    if not arguments.for_manual:
        sections = {arguments.folder.name: against_vela.own_models}
    with tempfile.TemporaryDirectory() as scratch:
        bench, skipped = Bench(arguments, Path(scratch)), []
        for name, section in sections.items():
            start = time.monotonic()
            try:
                contents = section(bench)
            except UnavailableError as error:
                skipped.append(f"Skipped {name}: {error}")
                continue
            print(f"## {name}, in {time.monotonic() - start:.0f} s\n\n{contents}\n", flush=True)
            if arguments.write:
                write_into_manual(name, contents)
    sys.exit("\n".join([*sorted(bench.faults), *skipped]) or 0)


if __name__ == "__main__":
    main()
