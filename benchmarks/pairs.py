"""Compiles the same models with Carina and Vela, in the settings that are compared."""

from dataclasses import dataclass
from pathlib import Path

from measure import PERFORMANCE, SIZE, Bench, Hardware, Job, Measurement, on_all_cores, seconds_of

BOTH_SIZE, BOTH_PERFORMANCE = "Both `Size`", "Both `Performance`"
WITHIN_SIZE = "In the SRAM of Vela's `Size`"
WITHIN_PERFORMANCE = "In the SRAM of Vela's `Performance`"
GOALS = ((SIZE, BOTH_SIZE, WITHIN_SIZE), (PERFORMANCE, BOTH_PERFORMANCE, WITHIN_PERFORMANCE))


@dataclass(frozen=True)
class Pair:
    setting: str
    subject: Measurement
    baseline: Measurement

    @property
    def model(self) -> str:
        return self.subject.job.model.stem

    @property
    def is_limited(self) -> bool:
        return self.setting in (WITHIN_SIZE, WITHIN_PERFORMANCE)

    def ratio(self, field: str) -> float | None:
        """Cycles leave out the CPU's work, so they compare only where that is the same."""
        ours, theirs = getattr(self.subject, field), getattr(self.baseline, field)
        if field == "cycles" and self.subject.cpu_operators != self.baseline.cpu_operators:
            return None
        return ours / theirs if ours and theirs else None


def compare(bench: Bench, models: list[Path], hardware: Hardware) -> list[Pair]:
    vela = bench.vela()

    def pairs_of(model: Path) -> list[Pair]:
        pairs = []
        for goal, both, within in GOALS:
            theirs = bench.measure(Job(vela, model, hardware, goal))
            ours = bench.measure(Job(bench.carina, model, hardware, goal))
            if ours.failure:
                bench.note_fault(ours.job, ours.failure)
            pairs.append(Pair(both, ours, theirs))
            if theirs.sram_bytes > 0:
                limit = ("--arena-cache-size", str(theirs.sram_bytes))
                limited = bench.measure(Job(bench.carina, model, hardware, limit))
                if limited.failure and "are available" not in limited.failure:
                    bench.note_fault(limited.job, limited.failure)
                pairs.append(Pair(within, limited, theirs))
        return pairs

    return [pair for pairs in on_all_cores(pairs_of, models) for pair in pairs]


def ratios(pairs: list[Pair], setting: str, field: str) -> dict[str, float]:
    return {p.model: ratio for p in pairs if p.setting == setting and (ratio := p.ratio(field))}


def time_ratios(pairs: list[Pair], setting: str, runs: int) -> dict[str, float]:
    return {
        p.model: seconds_of(p.subject.job, runs) / seconds_of(p.baseline.job, runs)
        for p in pairs
        if p.setting == setting and not p.subject.failure and not p.baseline.failure
    }
