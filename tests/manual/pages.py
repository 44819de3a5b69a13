"""Splits the manual's Markdown into prose and code blocks."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# A comment on the line above a block says how it is tested.
BLOCK = re.compile(
    r"^(?: *<!-- (?P<mark>[a-z ]+?)(?:: (?P<detail>[^\n]+?))? -->\n)?"
    r" *```(?P<language>[^\n]*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    mark: str | None
    detail: str | None
    code: str


class Page:
    def __init__(self, path):
        self.path = path
        self.name = str(path.relative_to(ROOT))
        text = path.read_text(encoding="utf-8")
        self.prose = BLOCK.sub("```", text)
        self.blocks = []
        for found in BLOCK.finditer(text):
            line = text.count("\n", 0, found.start("code"))
            self.blocks.append(Block(f"{self.name}:{line}", **found.groupdict()))

    def code_spans(self):
        return re.findall(r"(?<!`)`([^`]+)`(?!`)", self.prose.replace("\n", " "))

    def links(self):
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", self.prose))

    def anchors(self):
        """As GitHub makes them from the headings."""
        headings = re.findall(r"^#+ (.+)", self.prose, re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", words.lower()).replace(" ", "-") for words in headings}


def all_pages():
    return [Page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
