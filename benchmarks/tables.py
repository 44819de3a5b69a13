"""Formats figures as Markdown, and puts them in their places in the manual."""

import os
import platform
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from measure import ROOT


def table(heading: Sequence[str], rows: Iterable[Sequence[object]], labels: int = 1) -> str:
    """The first `labels` columns are words, and the rest numbers."""
    rule = ["---"] * labels + ["--:"] * (len(heading) - labels)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (heading, rule, *rows))


def paragraph(words: str, indent: str = "") -> str:
    return textwrap.fill(words, 100, subsequent_indent=indent, break_on_hyphens=False)


def mean_and_worst(ratios: Mapping[str, float]) -> str:
    if not ratios:
        return ""
    return f"{geometric_mean(ratios.values()):.2f} ({max(ratios.values()):.2f})"


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(set(names))) or "none"


def machine() -> str:
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    names = re.findall(r"model name\s*: (.+)", described) or [platform.machine()]
    return f"{names[0]} with {os.cpu_count()} cores"


def write_into_manual(section: str, contents: str) -> None:
    """Replaces what stands between the section's two comments."""
    opening, closing = f"<!-- measured: {section} -->\n", "<!-- end -->"
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        before, found, rest = page.read_text(encoding="utf-8").partition(opening)
        if found:
            after = rest[rest.index(closing) :]
            page.write_text(f"{before}{opening}\n{contents.strip()}\n\n{after}", encoding="utf-8")
            return
    raise LookupError(f"no page has {opening}")
