"""Compiles a model with either compiler, and measures the process and the file that it writes."""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
CPU_OPERATOR = re.compile(r"^Operator \d+: (.+) on the CPU$", re.MULTILINE)
SIZE, PERFORMANCE = ("--optimise", "Size"), ("--optimise", "Performance")
EXACT, NO_NPU_WORK = "exact", "nothing runs on the NPU"

Item = TypeVar("Item")
Result = TypeVar("Result")


class UnavailableError(Exception):
    """A section lacks its data or a program."""


@dataclass(frozen=True)
class Hardware:
    accelerator: str
    system: str
    memory_mode: str
    configs: tuple[str, ...] = ("Arm/vela.ini",)

    @staticmethod
    def usual(name: str, memory_mode: str = "") -> "Hardware":
        """The system that the manual pairs with an accelerator such as "u55-128"."""
        system, mode = {
            "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
            "u65": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
        }.get(name[:3], ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"))
        return Hardware(f"ethos-{name}", system, memory_mode or mode)

    @property
    def name(self) -> str:
        return self.accelerator.removeprefix("ethos-").upper()

    @property
    def memories(self) -> list[str]:
        files = [f"--config={config}" for config in self.configs]
        return [*files, f"--system-config={self.system}", f"--memory-mode={self.memory_mode}"]


@dataclass(frozen=True)
class Job:
    compiler: Path
    model: Path
    hardware: Hardware
    options: tuple[str, ...] = PERFORMANCE

    def command(self, folder: object) -> list[object]:
        target = [f"--accelerator-config={self.hardware.accelerator}", *self.hardware.memories]
        return [self.compiler, self.model, *target, *self.options, f"--output-dir={folder}"]


@dataclass(frozen=True)
class Measurement:
    """Figures come from the output file, never from a compiler's own report."""

    job: Job
    failure: str = ""
    file: Path = Path()
    peak_kib: int = 0
    sram_bytes: int = 0
    file_bytes: int = 0
    cycles: int = 0
    cpu_operators: str = ""


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)


def complaint(process: subprocess.CompletedProcess[str]) -> str:
    lines = re.findall(r"^\S.*", process.stderr.strip() or process.stdout, re.MULTILINE)
    return lines[-1] if lines else f"status {process.returncode}"


def output_of(*command: object) -> str:
    process = run(*command)
    if process.returncode != 0:
        raise UnavailableError(f"{command[0]}: {complaint(process)}")
    return process.stdout


def on_all_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, items))


def digest(*parts: Path | str) -> str:
    contents = [part.read_bytes() if isinstance(part, Path) else part.encode() for part in parts]
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:24]


@cache
def version_of(compiler: Path) -> str:
    return output_of(compiler, "--version").strip()


@cache
def environment(folder: Path, *requirements: str) -> Path:
    """Installs into a Python environment, and returns its folder of programs."""
    print(f"pip install {' '.join(requirements)}", file=sys.stderr)
    if not (folder / "bin/pip").exists():
        output_of(sys.executable, "-m", "venv", folder)
    output_of(folder / "bin/pip", "install", *requirements)
    return folder / "bin"


@cache
def seconds_of(job: Job, runs: int) -> float:
    """The least wall-clock time of the whole process. Nothing else may run meanwhile."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(runs):
            start = time.perf_counter()
            run(*job.command(folder))
            times.append(time.perf_counter() - start)
    return min(times)


class Bench:
    """The programs and the data, and all that has been measured so far."""

    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments = arguments
        self.carina: Path = arguments.carina
        self.work: Path = arguments.work.absolute()
        self.scratch = scratch
        self.faults: set[str] = set()  # Carina's own, which fail the run.
        self.measure = cache(self._measure)
        self.macs = cache(self._macs)
        self._outcomes: dict[tuple[Path, str], str] = {}

    def vela(self) -> Path:
        given: Path | None = self.arguments.vela
        return given or environment(self.work / "vela", "--upgrade", "ethos-u-vela") / "vela"

    def converters(self) -> Path:
        """The folder of a Python with TensorFlow, and of Arm's tools for TOSA."""
        requirements = ROOT / "benchmarks/requirements.txt"
        return environment(self.work / "converters", "-r", str(requirements))

    def data(self, name: str) -> Path:
        path: Path = self.arguments.folder / name
        if not path.exists():
            raise UnavailableError(f"there is no {path}")
        return path

    def models(self, name: str = "models") -> list[Path]:
        if not (found := sorted(self.data(name).glob("*.tflite"))):
            raise UnavailableError(f"{self.data(name)} holds no .tflite files")
        return found

    def _compile(self, job: Job) -> Path:
        """Gives a folder with the output. Vela's are kept, under a digest of all that they use."""
        configs = [Path(name) if Path(name).is_file() else name for name in job.hardware.configs]
        target = (job.hardware.accelerator, job.hardware.system, job.hardware.memory_mode)
        sources = (version_of(job.compiler), job.model.name, job.model, *configs)
        parent = self.scratch if job.compiler == self.carina else self.work / "vela-outputs"
        folder = parent / digest(*sources, *target, *job.options)
        if not (folder / "failure").exists():
            folder.mkdir(parents=True, exist_ok=True)
            # A child of this process would start with Python's own peak memory; GNU time's is tiny.
            process = run("time", "--format=%M", "--output", folder / "peak", *job.command(folder))
            (folder / "failure").write_text(complaint(process) if process.returncode else "")
        return folder

    def _measure(self, job: Job) -> Measurement:
        folder = self._compile(job)
        if failure := (folder / "failure").read_text():
            return Measurement(job, failure)
        file = folder / f"{job.model.stem}_vela.tflite"
        sizes = run(self.carina, "inspect", file)
        profile = run(self.carina, "profile", file, "--json", *job.hardware.memories)
        if "has no ethos-u operator" in sizes.stderr:
            return Measurement(job, NO_NPU_WORK)
        for process in (sizes, profile):
            if process.returncode != 0:
                return Measurement(job, f"cannot be measured: {complaint(process)}")
        report = json.loads(profile.stdout)
        # With a cache in SRAM, the arena lies in DRAM.
        heading = "Cache" if report["has_cache"] else "Arena|State"
        sram = re.findall(rf"^(?:{heading}) +(\d+) bytes", sizes.stdout, re.MULTILINE)
        return Measurement(
            job,
            file=file,
            peak_kib=int((folder / "peak").read_text()),
            sram_bytes=sum(map(int, sram)),
            file_bytes=file.stat().st_size,
            cycles=report["cycles"],
            cpu_operators=" ".join(sorted(CPU_OPERATOR.findall(sizes.stdout))),
        )

    def _macs(self, model: Path) -> int:
        process = run(self.carina, model, "--json", "--effort=0", "--output-dir", self.scratch)
        return 0 if process.returncode else int(json.loads(process.stdout)["macs"])

    def verify(self, compiled: Measurement, *options: str) -> str:
        """EXACT, or what is wrong. Different settings often give one file, which is run once."""
        job = compiled.job
        key = (job.model, digest(compiled.file, *options))
        if key not in self._outcomes:
            process = run(self.carina, "verify", job.model, compiled.file, *options)
            self._outcomes[key] = complaint(process) if process.returncode else EXACT
        if self._outcomes[key] != EXACT:
            self.note_fault(job, self._outcomes[key])
        return self._outcomes[key]

    def note_fault(self, job: Job, what: str) -> None:
        if job.compiler == self.carina and what != NO_NPU_WORK:
            self.faults.add(f"{job.model.name}, {job.hardware.name}, {job.options[-1]}: {what}")
