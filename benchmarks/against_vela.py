"""The sections that compare Carina with Vela."""

import csv
import shutil
from pathlib import Path
from statistics import geometric_mean, median

from chart import Panel, draw
from measure import (
    EXACT,
    ROOT,
    SIZE,
    Bench,
    Hardware,
    Job,
    Measurement,
    digest,
    on_all_cores,
    output_of,
    seconds_of,
    version_of,
)
from pairs import (
    BOTH_PERFORMANCE,
    BOTH_SIZE,
    WITHIN_PERFORMANCE,
    WITHIN_SIZE,
    Pair,
    compare,
    ratios,
    time_ratios,
)
from tables import listed, machine, mean_and_worst, paragraph, table

U55, U65, U85 = (Hardware.usual(name) for name in ("u55-128", "u65-256", "u85-256"))
SHARED = [Hardware.usual(n, "Shared_Sram") for n in ("u55-128", "u55-64", "u55-256", "u85-256")]
DEDICATED = [U65, U85]

MEASURES = {"sram_bytes": "SRAM", "cycles": "Cycles", "file_bytes": "File size"}
ROWS = [
    *((BOTH_SIZE, field) for field in MEASURES),
    (WITHIN_SIZE, "cycles"),
    (WITHIN_PERFORMANCE, "cycles"),
    *((BOTH_PERFORMANCE, field) for field in MEASURES),
]
# The simulator and the reference together do about a billion multiplications a second.
LONG_MACS = 5e9


def summary(bench: Bench, models: list[Path], targets: list[Hardware]) -> str:
    columns = [compare(bench, models, hardware) for hardware in targets]
    rows = [
        [setting, MEASURES[field], *(mean_and_worst(ratios(c, setting, field)) for c in columns)]
        for setting, field in ROWS
    ]
    pairs = [pair for column in columns for pair in column]
    failed = [pair for pair in pairs if pair.subject.failure]
    exceptions = {
        "Vela gives nothing to measure for": [p.model for p in pairs if p.baseline.failure],
        "Carina gives nothing to measure for": [p.model for p in failed if not p.is_limited],
        "Carina does not fit Vela's SRAM in some setting": [
            p.model for p in failed if p.is_limited
        ],
        "Cycles are not compared, since the CPU's share differs": [
            p.model
            for p in pairs
            if p.subject.cycles and p.baseline.cycles and not p.ratio("cycles")
        ],
    }
    notes = [f"{len(models)} models, against Vela {version_of(bench.vela())}."]
    notes += [f"{what}: {listed(names)}." for what, names in exceptions.items() if names]
    heading = ["Setting", "Measure", *(hardware.name for hardware in targets)]
    return f"{table(heading, rows, labels=2)}\n\n{paragraph(' '.join(notes))}"


def shared_sram(bench: Bench) -> str:
    return summary(bench, bench.models(), SHARED)


def dedicated_sram(bench: Bench) -> str:
    return summary(bench, bench.models(), DEDICATED)


def yolo_models(bench: Bench) -> list[Path]:
    script = ROOT / "benchmarks/make_yolo.py"
    folder = bench.work / "yolo" / digest(script)
    if not folder.exists():
        output_of(bench.converters() / "python", script, bench.scratch / "yolo")
        shutil.move(bench.scratch / "yolo", folder)
    return sorted(folder.glob("*.tflite"))


def yolo(bench: Bench) -> str:
    return summary(bench, yolo_models(bench), [U55])


def speed_up(times: dict[str, float]) -> tuple[float, float]:
    """The geometric mean and the least."""
    return 1 / geometric_mean(times.values()), 1 / max(times.values())


def speed_table(bench: Bench, models: list[Path], targets: list[Hardware]) -> str:
    runs, rows = bench.arguments.runs, []
    for hardware in targets:
        pairs = compare(bench, models, hardware)
        for setting in (BOTH_PERFORMANCE, BOTH_SIZE):
            if not (times := time_ratios(pairs, setting, runs)):
                continue
            jobs = [p.subject.job for p in pairs if p.setting == setting and p.model in times]
            milliseconds = [1000 * seconds_of(job, runs) for job in jobs]
            speed = "{:.1f} ({:.1f})".format(*speed_up(times))
            spread = f"{median(milliseconds):.0f} ({max(milliseconds):.0f})"
            memory = mean_and_worst(ratios(pairs, setting, "peak_kib"))
            rows.append([hardware.name, setting, speed, spread, memory])
    heading = ["Target", "Setting", "Times as fast", "Median ms (longest)", "Peak memory"]
    taken = "that of one run" if runs == 1 else f"the least of {runs} runs"
    note = f"Machine: {machine()}. Each time is {taken}."
    return f"{table(heading, rows, labels=2)}\n\n{paragraph(note)}"


def compile_speed(bench: Bench) -> str:
    return speed_table(bench, bench.models(), [U55, *DEDICATED])


def place_operators(bench: Bench, compiler: Path, hardware: Hardware) -> list[Measurement]:
    return on_all_cores(bench.measure, [Job(compiler, m, hardware) for m in bench.models("ops")])


def left_to_cpu(compiled: list[Measurement]) -> list[str]:
    return [one.job.model.stem for one in compiled if one.failure or one.cpu_operators]


def operators(bench: Bench) -> str:
    count, rows = len(bench.models("ops")), []
    for hardware in (U55, U85):
        ours = left_to_cpu(place_operators(bench, bench.carina, hardware))
        theirs = left_to_cpu(place_operators(bench, bench.vela(), hardware))
        rows.append([hardware.name, listed(ours), count - len(ours), count - len(theirs)])
    vela = f"Vela {version_of(bench.vela())}"
    return table([f"Of {count} models", "Carina leaves", "Carina", vela], rows, labels=2)


def is_worth_verifying(bench: Bench, job: Job) -> bool:
    """A model that takes long is verified only in its most intricate schedule."""
    return bench.macs(job.model) < LONG_MACS or (job.hardware, job.options) == (U55, SIZE)


def inexact(bench: Bench, compiled: list[Measurement], *options: str) -> tuple[str, list[str]]:
    """How many of the files verify, and the models of the others."""
    files = [one for one in dict.fromkeys(compiled) if not one.failure]
    outcomes = on_all_cores(lambda one: bench.verify(one, *options), files)
    wrong = [f.job.model.stem for f, seen in zip(files, outcomes, strict=True) if seen != EXACT]
    return f"{len(files) - len(wrong)} of {len(files)}", wrong


def exactness(bench: Bench) -> str:
    rows, wrong = [], []

    def add(models: str, hardware: Hardware, sides: list[list[Measurement]], *options: str) -> None:
        (ours, _), (theirs, names) = (inexact(bench, side, *options) for side in sides)
        rows.append([models, f"{hardware.name}, `{hardware.memory_mode}`", ours, theirs])
        wrong.extend(names)

    networks = [("Real", bench.models(), hardware) for hardware in (*SHARED, *DEDICATED)]
    for name, models, hardware in [*networks, ("YOLO-shaped", yolo_models(bench), U55)]:
        pairs = compare(bench, models, hardware)
        sides = [[pair.subject for pair in pairs], [pair.baseline for pair in pairs]]
        sides = [[one for one in side if is_worth_verifying(bench, one.job)] for side in sides]
        add(name, hardware, sides, "--inferences=1")
    for hardware in (U55, U85):
        sides = [place_operators(bench, c, hardware) for c in (bench.carina, bench.vela())]
        add("One operator or pattern", hardware, sides, "--inferences=6")
    heading = ["Models", "Target", "Carina's files", f"Vela {version_of(bench.vela())}'s"]
    note = paragraph(f"Vela's files that fail on some target: {listed(wrong)}.")
    return f"{table(heading, rows, labels=2)}\n\n{note}"


def chart(bench: Bench, pairs: list[Pair], hardware: Hardware) -> str:
    sram = ratios(pairs, BOTH_SIZE, "sram_bytes")
    models = sorted({pair.model for pair in pairs}, key=lambda name: (sram.get(name, 9e9), name))
    times = time_ratios(pairs, BOTH_PERFORMANCE, bench.arguments.runs)
    cycles = ratios(pairs, WITHIN_PERFORMANCE, "cycles")
    panels = [
        Panel("SRAM", "both Size", sram),
        Panel("Modelled cycles", "in the SRAM of Vela's Performance", cycles),
        Panel("Compile time", "both Performance", times),
    ]
    setup = f"{hardware.accelerator}, {hardware.system}, {hardware.memory_mode}"
    title = f"Carina over Vela {version_of(bench.vela())}; less is better ({setup})"
    return draw(title, models, panels)


def headline(bench: Bench) -> str:
    pairs = compare(bench, bench.models(), U55)
    if bench.arguments.write:
        (ROOT / "docs/against-vela.svg").write_text(chart(bench, pairs, U55), encoding="utf-8")

    def mean(setting: str, field: str, among: list[Pair] = pairs) -> str:
        return f"{geometric_mean(ratios(among, setting, field).values()):.2f}"

    speed, least = speed_up(time_ratios(pairs, BOTH_PERFORMANCE, bench.arguments.runs))
    count = len(bench.models("ops"))
    ours, theirs = (
        count - len(left_to_cpu(place_operators(bench, compiler, U55)))
        for compiler in (bench.carina, bench.vela())
    )
    detectors = compare(bench, yolo_models(bench), U55)
    points = [
        f"**{mean(BOTH_SIZE, 'sram_bytes')} of the SRAM** with `--optimise Size`, and "
        f"{mean(BOTH_SIZE, 'sram_bytes', detectors)} on networks shaped like YOLOv8n and YOLO11n.",
        f"**{mean(WITHIN_PERFORMANCE, 'cycles')} of the modelled cycles** in the SRAM that Vela "
        "uses.",
        f"**Compiles {speed:.0f} times as fast**, and {least:.0f} times on the worst model.",
        f"**{ours} of {count} operator test models run wholly on the NPU**, against {theirs}.",
    ]
    setup = (
        f"On {len(bench.models())} real models and an Ethos-{U55.name}, as geometric means "
        f"against Vela {version_of(bench.vela())}:\n"
    )
    return "\n".join([setup, *(paragraph(f"- {point}", "  ") for point in points)])


def write_figures(path: Path, bench: Bench, pairs: list[Pair]) -> None:
    fields = [*MEASURES, "peak_kib", "cpu_operators", "failure"]
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file, delimiter="\t", lineterminator="\n")
        rows.writerow(["model", "setting", "compiler", "seconds", *fields])
        for pair in pairs:
            timed = not pair.is_limited
            for compiler, one in (("carina", pair.subject), ("vela", pair.baseline)):
                seconds = f"{seconds_of(one.job, bench.arguments.runs):.4f}" if timed else ""
                key = [pair.model, pair.setting.replace("`", ""), compiler, seconds]
                rows.writerow([*key, *(getattr(one, field) for field in fields)])


def own_models(bench: Bench) -> str:
    """Compares a folder of models on the command line's target, and writes every figure."""
    given, models = bench.arguments, bench.models(".")
    usual = Hardware.usual(given.accelerator_config.removeprefix("ethos-"), given.memory_mode)
    system, configs = given.system_config or usual.system, tuple(given.config or usual.configs)
    hardware = Hardware(usual.accelerator, system, usual.memory_mode, configs)
    parts = [summary(bench, models, [hardware]), speed_table(bench, models, [hardware])]
    pairs = compare(bench, models, hardware)
    if not given.no_verify:
        ours, _ = inexact(bench, [pair.subject for pair in pairs])
        theirs, wrong = inexact(bench, [pair.baseline for pair in pairs])
        parts.append(f"Verified: Carina {ours}; Vela {theirs}, failing {listed(wrong)}.")
    given.output_dir.mkdir(parents=True, exist_ok=True)
    stem = given.output_dir / hardware.accelerator
    write_figures(stem.with_suffix(".tsv"), bench, pairs)
    stem.with_suffix(".svg").write_text(chart(bench, pairs, hardware), encoding="utf-8")
    return "\n\n".join([*parts, f"Wrote {stem}.tsv and {stem}.svg."])
