"""Times each command on large generated models, and on the same models at a tenth of the size."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from constant_evaluation import evaluate
from measure import Bench, UnavailableError, digest, output_of, run, version_of
from tables import machine, paragraph, table

# As scaling_model.cpp names them.
KINDS = {
    "heavy": "25 MB",
    "large": "1080p",
    "deep": "5,000 in a chain",
    "wide": "5,000 in branches",
    "tangled": "5,000 tangled",
}
U55, U85 = "--accelerator-config=ethos-u55-128", "--accelerator-config=ethos-u85-256"
PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost_of(*command: object) -> Cost | None:
    """The CPU time and peak memory of a process, if it succeeds in good time."""
    with tempfile.TemporaryDirectory() as folder:
        # A child of this process would start with Python's own peak memory; GNU time's is tiny.
        peak = Path(folder) / "peak"
        words = ["time", "-f%M", "-o", peak, "prlimit", f"--cpu={PATIENCE_SECONDS}", *command]
        quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        child = os.posix_spawnp("time", list(map(str, words)), os.environ, file_actions=quiet)
        _, status, usage = os.wait4(child, 0)
        if status != 0:
            return None
        return Cost(usage.ru_utime + usage.ru_stime, int(peak.read_text()) / 1024)


@cache
def generated(bench: Bench, kind: str, fraction: float) -> Path:
    """Gives a model, which has an input for it beside it."""
    generator = bench.carina.with_name("scaling_model")
    if not generator.exists():
        raise UnavailableError(f"build {generator}")
    model = bench.scratch / f"{kind}_{round(1000 * fraction)}.tflite"
    output_of(generator, kind, fraction, model, model.with_suffix(".npy"))
    return model


def carinas_costs(bench: Bench, model: Path) -> dict[str, Cost | None]:
    out = f"--output-dir={bench.scratch}"
    compiled = bench.scratch / f"{model.stem}_vela.tflite"
    commands: dict[str, list[object]] = {
        "Compile": [model, U55, out],
        "`verify`": ["verify", model, compiled, "--inferences=1"],
        "`profile`": ["profile", compiled],
        "`sweep`": ["sweep", model, U55],
        "Compile, `--report`": [model, U55, out, "--report"],
        "Compile, `Size`": [model, U55, out, "--optimise=Size"],
        "Compile, U85": [model, U85, out],
    }
    if shutil.which(bench.carina.with_name("carina-gpu")):
        commands["`run`"] = ["run", model, out, f"--input={model.with_suffix('.npy')}"]
        run(bench.carina, *commands["`run`"])  # Fills the cache of compiled kernels.
    costs = {name: cost_of(bench.carina, *words) for name, words in commands.items()}
    bench.faults |= {f"{model.name}: {name} fails" for name in costs if costs[name] is None}
    return costs


def velas_cost(bench: Bench, model: Path) -> Cost | None:
    """It takes minutes in all, so it is kept."""
    kept = bench.work / "vela-costs" / digest(version_of(bench.vela()), machine(), model)
    if not kept.exists():
        cost = cost_of(bench.vela(), model, U55, f"--output-dir={bench.scratch}")
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(f"{cost.seconds} {cost.megabytes}" if cost else "")
    figures = [float(word) for word in kept.read_text().split()]
    return Cost(*figures) if figures else None


def cell(*sizes: Cost | None) -> str:
    seconds = " → ".join(f"{cost.seconds:.2f} s" if cost else "none" for cost in sizes)
    megabytes = " → ".join(f"{cost.megabytes:,.0f} MB" if cost else "none" for cost in sizes)
    return f"{seconds}<br>{megabytes}"


def commands(bench: Bench) -> str:
    rows: dict[str, list[str]] = {}
    for kind in KINDS:
        small, large = (
            carinas_costs(bench, model) | {"Vela": velas_cost(bench, model)}
            for model in (generated(bench, kind, 0.1), generated(bench, kind, 1))
        )
        for name in small:
            rows.setdefault(name, [name]).append(cell(small[name], large[name]))
    note = f"Machine: {machine()}. Vela: {version_of(bench.vela())}."
    return f"{table(['', *KINDS.values()], rows.values())}\n\n{paragraph(note)}"


def constant_evaluation(bench: Bench) -> str:
    def costs(kind: str, fraction: float) -> list[str]:
        folder = Path(tempfile.mkdtemp(dir=bench.scratch))
        models = (generated(bench, kind, fraction), generated(bench, kind, 10 * fraction))
        return [evaluate(bench, "g++", model, folder) for model in models]

    rows = [
        ["25 KB of weights", *costs("heavy", 0.001)],
        ["15 operators", *costs("deep", 0.003)],
    ]
    return table(["Model", "As it is", "Ten times the size"], rows)
