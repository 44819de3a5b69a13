"""The sections that compare `carina profile` of Vela's output with published cycle counts.

docs/cycle-model.md names the sources of the counts.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean

from measure import Bench, Hardware, Job, UnavailableError, environment, on_all_cores, output_of
from tables import table

# The version whose output the FVPs ran.
VELA = "ethos-u-vela==5.0.0"

ACCELERATORS = ("u55-32", "u55-64", "u55-128", "u55-256", "u65-256", "u65-512")

# Thousands of NPU cycles on the Corstone-300 FVP, for each of ACCELERATORS.
FVP_KILOCYCLES = {
    "rnnoise": (112, 109, 106, 105, 65, 50),
    "micronet_kws_m": (1416, 730, 405, 244, 217, 130),
    "yolo_fastest_face": (7188, 3680, 1993, 1334, 1119, 747),
    "mobilenet_v2_224": (22781, 12100, 7365, 5474, 3730, 2424),
}

# The same on the Corstone-320 FVP, whose system depends on the accelerator.
U85_SYSTEMS = {
    "u85-128": "Ethos_U85_SYS_DRAM_Low",
    "u85-256": "Ethos_U85_SYS_DRAM_Low",
    "u85-512": "Ethos_U85_SYS_DRAM_Mid_512",
    "u85-1024": "Ethos_U85_SYS_DRAM_Mid_1024",
    "u85-2048": "Ethos_U85_SYS_DRAM_High_2048",
}
U85_KILOCYCLES = {
    "rnnoise": (36, 36, 55, 49, 54),
    "micronet_kws_m": (369, 199, 114, 90, 67),
    "yolo_fastest_face": (1527, 812, 587, 439, 355),
    "mobilenet_v2_224": (5079, 2874, 1914, 1406, 1067),
}
# The evaluation kit gives the FVP half the latencies that its own file gives Vela.
TIMING_ADAPTER = """[System_Config.Ethos_U85_SYS_DRAM_Low]
Dram_read_latency=250
Dram_write_latency=125
"""

# Inferences per second on a Renesas RA8P1, whose U55-256 runs at 500 MHz.
SILICON_HZ = 500e6
SILICON_RATES = {
    "mlperf_kws": 9174,
    "mlperf_ad": 7576,
    "mlperf_ic_resnet8": 2942,
    "mlperf_vww": 2762,
}

# FVP counters for Himax's compiled files: cycles, then beats read and written on AXI0 and read on
# AXI1.
BEAT_BYTES = 8
HIMAX_COUNTERS = {
    "img_yolov8_192_delete_transpose": (14904852, 3241170, 1602931, 269979),
    "img_yolov8_192": (15031674, 3258950, 1625583, 270146),
    "img_yolov8_pose_192": (13174453, 2339181, 892323, 279875),
}


def fvp(bench: Bench, accelerator: str) -> Hardware:
    usual = Hardware.usual(accelerator)
    return replace(
        usual,
        system=U85_SYSTEMS.get(accelerator, usual.system),
        memory_mode=usual.memory_mode.removesuffix("_384KB"),
        configs=(str(bench.data("configs/Arm/default_vela.ini")),),
    )


def counters(bench: Bench, compiled: Path, hardware: Hardware) -> list[float]:
    """The modelled figures, in the order of HIMAX_COUNTERS."""
    profile = json.loads(output_of(bench.carina, "profile", compiled, "--json", *hardware.memories))
    axi0, axi1 = profile["bus"]["axi0"], profile["bus"]["axi1"]
    traffic = (axi0["read_bytes"], axi0["written_bytes"], axi1["read_bytes"])
    return [profile["cycles"], *(size / BEAT_BYTES for size in traffic)]


def vela_cycles(bench: Bench, model: str, targets: list[Hardware], *overrides: str) -> list[float]:
    """The `overrides` are .ini files that only the cycle model sees."""
    vela = environment(bench.work / "vela-for-fvp", VELA) / "vela"

    def cycles_on(hardware: Hardware) -> float:
        compiled = bench.measure(Job(vela, bench.data(f"models/{model}.tflite"), hardware))
        if compiled.failure:
            raise UnavailableError(f"{model}: {compiled.failure}")
        seen = replace(hardware, configs=(*hardware.configs, *overrides))
        return counters(bench, compiled.file, seen)[0]

    return on_all_cores(cycles_on, targets)


def quotients(modelled: Sequence[float], counted: Sequence[float], unit: int = 1) -> list[float]:
    return [ours / (theirs * unit) for ours, theirs in zip(modelled, counted, strict=True)]


def against_fvp(
    bench: Bench, names: Sequence[str], kilocycles: Mapping[str, Sequence[int]], *overrides: str
) -> dict[str, list[float]]:
    targets = [fvp(bench, name) for name in names]
    return {
        model: quotients(vela_cycles(bench, model, targets, *overrides), counts, 1000)
        for model, counts in kilocycles.items()
    }


def mean_error(ratios: dict[str, list[float]]) -> str:
    return f"{mean(abs(ratio - 1) for row in ratios.values() for ratio in row):.1%}"


def errors(columns: Sequence[str], ratios: dict[str, list[float]]) -> str:
    rows = [[name, *(f"{ratio - 1:+.1%}" for ratio in row)] for name, row in ratios.items()]
    return f"{table(['Model', *columns], rows)}\n\n**Mean absolute error: {mean_error(ratios)}.**"


def corstone_300(bench: Bench) -> str:
    ratios = against_fvp(bench, ACCELERATORS, FVP_KILOCYCLES)
    return errors([name.upper() for name in ACCELERATORS], ratios)


def corstone_320(bench: Bench) -> str:
    names, adapter = list(U85_SYSTEMS), bench.scratch / "timing_adapter.ini"
    adapter.write_text(TIMING_ADAPTER)
    as_given = errors([name.upper() for name in names], against_fvp(bench, names, U85_KILOCYCLES))
    adapted = against_fvp(bench, names, U85_KILOCYCLES, str(adapter))
    return f"{as_given} With the FVP's latencies it is {mean_error(adapted)}."


def same_streams(bench: Bench) -> str:
    if bench.arguments.himax is None:
        raise UnavailableError("it needs --himax")
    ratios = {}
    for folder, counted in HIMAX_COUNTERS.items():
        files = list((bench.arguments.himax / "vela" / folder).glob("*_vela*.tflite"))
        if len(files) != 1:
            raise UnavailableError(f"--himax has no one compiled file in vela/{folder}")
        ratios[folder] = quotients(counters(bench, files[0], fvp(bench, "u55-64")), counted)
    return errors(("Cycles", "AXI0 reads", "AXI0 writes", "AXI1 reads"), ratios)


def silicon(bench: Bench) -> str:
    config = str(bench.data("configs/Renesas/RA8P1_vela.ini"))
    board = Hardware("ethos-u55-256", "RA8P1", "Shared_Sram", (config,))
    ratios = {
        model: [vela_cycles(bench, model, [board])[0] * rate / SILICON_HZ]
        for model, rate in SILICON_RATES.items()
    }
    return errors(("U55-256",), ratios)
