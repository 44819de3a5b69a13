#!/usr/bin/env python3
"""Runs or traces every snippet of the manual, and follows its links.

docs/development.md gives the rules for a snippet.
"""

import argparse
import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from pages import ROOT, Page, all_pages

# The tests build or run everything in these.
TESTED = ("include/", "tools/", "tests/", "examples/", "cmake/", "CMakeLists.txt", "meson.build")
SOURCE_FOLDERS = ("include", "tools", "tests", "examples", "benchmarks", "cmake", ".ci")
# What a page's commands find in their folder.
MODELS = {
    "model.tflite": "examples/shapes/shapes.tflite",
    "model.tosa": "examples/shapes/shapes.tosa",
}
# Anything else might install packages or start a build.
HARMLESS = ("carina", "build/carina", "tools/embed", "cat", "cmp", "grep", "head", "ls")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
NUMBER = re.compile(r" *\d[\d,.]*")


class Fault(Exception):
    pass


class Shell:
    """A scratch folder that looks like a built checkout, shared by the blocks of one page."""

    def __init__(self, folder, carina):
        self.folder = folder
        self.environment = os.environ | {
            "PATH": f"{carina.parent}{os.pathsep}{os.environ['PATH']}",
            "CARINA_CACHE_DIR": str(folder / "cache"),
        }
        (folder / "build").mkdir()
        (folder / "build/carina").symlink_to(carina)
        for name in SOURCE_FOLDERS:
            (folder / name).symlink_to(ROOT / name)
        for name, source in MODELS.items():
            (folder / name).symlink_to(ROOT / source)

    def attempt(self, script):
        return subprocess.run(
            ["bash", "-e", "-c", script],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )

    def run(self, script, fails=False):
        for program in re.findall(r"(?:^|[|;&]) *([^\s#|;&]+)", script.replace("\\\n", ""), re.M):
            if program not in HARMLESS:
                raise Fault(f"this test does not run {program}; mark the block 'not run'")
        done = self.attempt(script)
        if done.returncode != int(fails):
            raise Fault(f"exits with status {done.returncode}:\n{done.stdout}")
        return done.stdout

    @functools.cache  # noqa: B019
    def flags_of(self, subcommand):
        """None for a GPU command that was not built."""
        done = self.attempt(f"carina {subcommand} --help")
        return set(FLAG.findall(done.stdout)) if done.returncode == 0 else None


def trimmed(text):
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines())


def matches(quoted, printed):
    """An ellipsis stands for any part of a line, or alone for any number of lines."""
    lines = (
        r"(?:.*\n)*" if line.strip() == "…" else re.escape(line).replace("…", ".*") + r"\n"
        for line in quoted.splitlines()
    )
    return re.fullmatch("".join(lines), printed) is not None


def with_numbers_of(quoted, printed):
    """Replaces each quoted line by the next printed one that differs only in its numbers."""
    remaining, lines = printed.splitlines(), []
    for line in quoted.splitlines():
        shapes = [NUMBER.sub("0", other) for other in remaining]
        if (shape := NUMBER.sub("0", line)) in shapes:
            line, *remaining = remaining[shapes.index(shape) :]
        lines.append(f"{line}\n")
    return "".join(lines)


def run_transcript(page, block, shell, update):
    before, *steps = re.split(r"^\$ ((?:.*\\\n)*.*)\n", block.code, flags=re.MULTILINE)
    if before or not steps:
        raise Fault("a console block starts with '$ '")
    for command, quoted in zip(steps[::2], steps[1::2], strict=True):
        printed = trimmed(shell.run(command, fails=command.endswith("# fails")))
        if update and quoted:
            old, quoted = f"{command}\n{quoted}", with_numbers_of(quoted, printed)
            text = page.path.read_text(encoding="utf-8")
            page.path.write_text(text.replace(old, f"{command}\n{quoted}"), encoding="utf-8")
        if quoted and not matches(quoted, printed):
            raise Fault(f"'{command}' prints this; --update refreshes the numbers:\n{printed}")


def check_excerpt(block):
    """Each paragraph is in the file, in order. Indentation and comments may differ."""
    path = ROOT / block.detail
    if not block.detail.startswith(TESTED) or not path.is_file():
        raise Fault(f"{block.detail} is not a file that the tests build")
    comment = r"//.*" if block.language in ("cpp", "c") else r"#.*"

    def bare(code):
        return "".join(re.sub(comment, "", code).split())

    rest = bare(path.read_text(encoding="utf-8"))
    for paragraph in re.split(r"\n *(?:(?://|#) *(?:\.\.\.|…).*)?\n", block.code):
        _, found, rest = rest.partition(bare(paragraph)) if bare(paragraph) else ("", True, rest)
        if not found:
            raise Fault(f"{block.detail} lacks this, or has it earlier:\n{paragraph}")


def check_flags(line, shell):
    """For a command that is not run: its program exists, and knows the flags."""
    program, *words = line.removeprefix("$ ").partition(" #")[0].split() or [""]
    if program in ("carina", "build/carina"):
        known = shell.flags_of(words[0] if words and re.fullmatch("[a-z]+", words[0]) else "")
    elif program.startswith(("tools/", "benchmarks/")) and words:
        script = ROOT / program
        if not script.is_file():
            raise Fault(f"there is no {program}")
        sources = [script, *script.parent.glob("*.py")]
        known = {flag for path in sources for flag in FLAG.findall(path.read_text("utf-8"))}
    else:
        return
    if known is not None and (unknown := set(FLAG.findall(" ".join(words))) - known):
        raise Fault(f"'{line}' has unknown flags: {' '.join(sorted(unknown))}")


def check_block(page, block, shell, update):
    runs = block.mark is None or (block.mark == "if" and not shell.attempt(block.detail).returncode)
    match block.language, block.mark:
        case "sh", _ if runs:
            shell.run(block.code)
        case "console", _ if runs:
            run_transcript(page, block, shell, update)
        case ("sh", "not run") | ("sh" | "console", "if") if block.detail:
            print(f"{block.place}: not run ({block.detail})")
            for line in block.code.replace("\\\n", " ").splitlines():
                check_flags(line, shell)
        case _, "from" if block.detail:
            check_excerpt(block)
        case _, "file" if block.detail:
            if not any(block.detail in other.code for other in page.blocks if other.mark is None):
                raise Fault(f"no command on the page uses {block.detail}")
            (shell.folder / block.detail).write_text(block.code, encoding="utf-8")
        case "text", "not code":
            pass
        case _:
            raise Fault("no test covers this block; see docs/development.md")


def check_link(page, link):
    if "://" in link:
        return
    name, _, anchor = link.partition("#")
    target = (page.path.parent / name).resolve() if name else page.path
    if not target.exists() or (anchor and anchor not in Page(target).anchors()):
        raise Fault(f"the link to {link} leads nowhere")


@functools.cache
def source_paths():
    return [str(path) for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*")]


def check_span(span, shell):
    check_flags(span, shell)
    is_path = re.fullmatch(r"(?!single_include)[a-z0-9_]+/[a-z0-9_/]*\.(hpp|cpp|py|sh)", span)
    if is_path and not any(path.endswith(f"/{span}") for path in source_paths()):
        raise Fault(f"there is no {span}")


def check_layout(page):
    if found := re.search(r"\n\n {4,}([^\s`<|-].*)", page.prose):
        raise Fault(f"put this in a fenced block, so that it is tested: {found[1]}")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    if page.name.startswith("docs/") and f"({page.name})" not in readme:
        raise Fault("the README does not list this page")


def faults_of(page, shell, update):
    checks = [(block.place, check_block, page, block, shell, update) for block in page.blocks]
    checks += [(page.name, check_link, page, link) for link in page.links()]
    checks += [(page.name, check_span, span, shell) for span in page.code_spans()]
    for place, check, *arguments in [*checks, (page.name, check_layout, page)]:
        try:
            check(*arguments)
        except Fault as fault:
            yield f"{place}: {fault}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("carina", type=Path, help="the built command")
    parser.add_argument("pages", type=Path, nargs="*", help="default: all")
    parser.add_argument("--update", action="store_true", help="refresh quoted output's numbers")
    arguments = parser.parse_args()
    pages = [Page(path.resolve()) for path in arguments.pages] or all_pages()
    faults = []
    for page in pages:
        with tempfile.TemporaryDirectory() as folder:
            shell = Shell(Path(folder), arguments.carina.absolute())
            faults += faults_of(page, shell, arguments.update)
    print(*faults, sep="\n")
    print(f"{sum(len(page.blocks) for page in pages)} blocks, {len(faults)} faults")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
