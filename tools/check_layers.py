#!/usr/bin/env python3
"""Checks that the library's includes follow the table of layers in docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from amalgamate import LIBRARY_INCLUDE, ROOT

LIBRARY = ROOT / "include" / "carina"


def read_layers() -> dict[str, set[str]]:
    """For each folder or header in the table, all those that it may include."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = page.split("| In `include/carina/` |")[1].split("\n\n")[0].splitlines()[2:]
    reach: dict[str, set[str]] = {}
    for row in reversed(rows):
        _, own, _, bases, _ = (re.findall(r"`(.+?)`", cell) for cell in row.split("|"))
        if above := [base for base in bases if base not in reach]:
            sys.exit(f"docs/architecture.md: {own[0]} builds on {above[0]}, which is not below it")
        reach |= dict.fromkeys(own, set(own).union(*(reach[base] for base in bases)))
    return reach


def layer_of(header: str, layers: dict[str, set[str]]) -> str:
    """The table's most specific name for a header."""
    names = [name for name in layers if header.startswith(name)]
    if not names:
        sys.exit(f"docs/architecture.md: no layer holds {header}")
    return max(names, key=len)


def faults_of(path: Path, layers: dict[str, set[str]]) -> Iterator[str]:
    own = layer_of(path.relative_to(LIBRARY).as_posix(), layers)
    # What follows a namespace is the library's own text, such as the source that it generates.
    preamble = path.read_text(encoding="utf-8").split("\nnamespace ")[0]
    for number, line in enumerate(preamble.splitlines(), 1):
        if included := LIBRARY_INCLUDE.match(line):
            other = layer_of(included[1].removeprefix("carina/"), layers)
            if other not in layers[own]:
                yield f"{path.relative_to(ROOT)}:{number}: {own} does not build on {other}"


def main() -> None:
    layers = read_layers()
    faults = [fault for path in sorted(LIBRARY.rglob("*pp")) for fault in faults_of(path, layers)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
