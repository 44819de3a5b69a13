"""The sections on TOSA: against the same models from TFLite, and against Vela from ExecuTorch."""

import shutil
from pathlib import Path

from against_vela import U55, U85, inexact, is_worth_verifying
from measure import (
    PERFORMANCE,
    ROOT,
    SIZE,
    Bench,
    Hardware,
    Job,
    UnavailableError,
    digest,
    on_all_cores,
    output_of,
)
from pairs import Pair, ratios
from tables import listed, mean_and_worst, paragraph, table


def converted_models(bench: Bench) -> list[Path]:
    script, models = ROOT / "benchmarks/make_tosa.py", bench.models()
    folder = bench.work / "tosa" / digest(script, script.with_name("requirements.txt"), *models)
    if not folder.exists():
        output_of(bench.converters() / "python", script, bench.scratch / "tosa", *models)
        shutil.move(bench.scratch / "tosa", folder)
    return sorted(folder.glob("*.tosa"))


def tosa(bench: Bench) -> str:
    models, rows, refused = converted_models(bench), [], []
    for hardware in (U55, U85):
        for goal in (SIZE, PERFORMANCE):
            forms = (models, [model.with_suffix(".tflite") for model in models])
            ours, theirs = (
                on_all_cores(bench.measure, [Job(bench.carina, m, hardware, goal) for m in form])
                for form in forms
            )
            pairs = [Pair("", *both) for both in zip(ours, theirs, strict=True)]
            for one in (one for one in ours if one.failure):
                bench.note_fault(one.job, one.failure)
                refused.append(one.job.model.stem)
            checked = [one for one in ours if is_worth_verifying(bench, one.job)]
            exact, _ = inexact(bench, checked, "--inferences=1")
            figures = [mean_and_worst(ratios(pairs, "", f)) for f in ("sram_bytes", "cycles")]
            rows.append([hardware.name, f"`{goal[-1]}`", *figures, exact])
    unconverted = {model.stem for model in bench.models()} - {model.stem for model in models}
    note = (
        f"The converter does not take {listed(unconverted)}. "
        f"Of the other {len(models)}, Carina refuses {listed(refused)}."
    )
    heading = ["Target", "Goal", "SRAM", "Cycles", "Verified"]
    return f"{table(heading, rows, labels=2)}\n\n{paragraph(note)}"


def executorch(bench: Bench) -> str:
    if bench.arguments.exports is None:
        raise UnavailableError("it needs --exports")
    rows = []
    for model in sorted(bench.arguments.exports.absolute().glob("*-ethos-*/out.tosa")):
        network, _, npu = model.parent.name.partition("-ethos-")
        hardware = Hardware.usual(npu, "Sram_Only" if npu.startswith("u85") else "")
        theirs = bench.measure(Job(bench.vela(), model, hardware))
        limited = (f"--arena-cache-size={theirs.sram_bytes}", *PERFORMANCE)
        jobs = [Job(bench.carina, model, hardware, goal) for goal in (PERFORMANCE, limited)]
        ours = [bench.measure(job) for job in jobs]
        if failures := [one.failure for one in (theirs, *ours) if one.failure]:
            raise UnavailableError(f"{model}: {failures[0]}")
        figures = [f"{one.sram_bytes / 1024:,.1f} / {one.cycles:,}" for one in (theirs, *ours)]
        rows.append([network, hardware.name, *figures])
    return table(["Network", "Target", "Vela", "Carina", "Carina in Vela's SRAM"], rows, labels=2)
