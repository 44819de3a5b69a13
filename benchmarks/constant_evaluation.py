"""Times constant evaluation, and checks that it gives the driver's program at the same effort."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from measure import ROOT, Bench, UnavailableError, on_all_cores, output_of, run
from tables import machine, paragraph, table

COMPILERS = {"g++": "GCC", "clang++-19": "Clang"}
HEADERS = ("carina/runtime.hpp", "carina/carina.hpp")
MODELS = ("mlperf_kws", "mlperf_vww")
BOARD = "--board=corstone_300"

# Comparing them in constant evaluation would add to the time, so a second file does it.
EVALUATE = """
#include "carina/carina.hpp"
constexpr char file[] =
#include "model.inc"
    ;
constexpr auto evaluated = carina::compile<carina::boards::corstone_300, file>();
carina::bytes bytes_of() { return {reinterpret_cast<const char*>(&evaluated), sizeof evaluated}; }
"""
COMPARE = """
#include <cstring>
#include "generated.hpp"
carina::bytes bytes_of();
int main() {
  const carina::bytes other = bytes_of();
  return other.size() != sizeof generated || std::memcmp(other.data(), &generated, other.size());
}
"""


def command_for(compiler: str) -> list[str]:
    limits = ["-fconstexpr-ops-limit=68719476736", "-fconstexpr-loop-limit=16777216"]
    if "clang" in compiler:
        limits = ["-fconstexpr-steps=2147483647"]
    return [compiler, "-std=c++20", "-ffp-contract=off", f"-I{ROOT / 'include'}", *limits]


def timed(compiler: str, source: str, folder: Path) -> str:
    """Compiles `source` to timed.o, and describes the CPU time and the peak memory."""
    (folder / "timed.cpp").write_text(source, encoding="utf-8")
    process = subprocess.Popen([*command_for(compiler), "-c", "timed.cpp"], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise UnavailableError(f"{compiler} failed")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


def evaluate(bench: Bench, compiler: str, model: Path, folder: Path) -> str:
    (folder / "model.inc").write_text(output_of(ROOT / "tools/embed", model))
    flags = [BOARD, "--effort=0", "--output-format=header", "--name=generated"]
    output_of(bench.carina, model, *flags, "--output-dir", folder)
    cost = timed(compiler, EVALUATE, folder)

    source, program = folder / "compare.cpp", folder / "compare"
    source.write_text(COMPARE, encoding="utf-8")
    output_of(*command_for(compiler), source, folder / "timed.o", "-o", program)
    if run(program).returncode != 0:
        bench.faults.add(f"{model.name}: {compiler} and the driver give different programs")
    return cost


def costs(bench: Bench) -> str:
    if missing := [compiler for compiler in COMPILERS if not shutil.which(compiler)]:
        raise UnavailableError(f"it needs {' and '.join(missing)}")
    models = [bench.data(f"models/{name}.tflite") for name in MODELS]

    def column(compiler: str) -> list[str]:
        folder = Path(tempfile.mkdtemp(dir=bench.scratch))
        alone = [timed(compiler, f'#include "{header}"\n', folder) for header in HEADERS]
        return [*alone, *(evaluate(bench, compiler, model, folder) for model in models)]

    names = [f"Including `{header}`" for header in HEADERS]
    names += [f"{model.stem}, {model.stat().st_size / 1024:.0f} KiB" for model in models]
    heading = [f"{name} {output_of(c, '-dumpversion').strip()}" for c, name in COMPILERS.items()]
    rows = zip(names, *on_all_cores(column, COMPILERS), strict=True)
    return f"{table(['', *heading], rows)}\n\n{paragraph(f'Machine: {machine()}.')}"


def efforts(bench: Bench) -> str:
    def figures(name: str, effort: int) -> list[str]:
        model, flags = bench.data(f"models/{name}.tflite"), (BOARD, f"--effort={effort}", "--json")
        found = json.loads(output_of(bench.carina, model, *flags, "--output-dir", bench.scratch))
        return [f"{found['sram_bytes']:,}", f"{found['cycles']:,}"]

    heading = ["On `corstone_300`", "Effort 0: SRAM bytes", "Cycles", "Effort 1: SRAM bytes"]
    rows = [[name, *figures(name, 0), *figures(name, 1)] for name in MODELS]
    return table([*heading, "Cycles"], rows)
