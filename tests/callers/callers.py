"""Runs the command lines of the tools that call Vela, and reads the results as they do."""

import csv
import json
import os
import re
import shlex
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

try:
    import numpy
except ImportError:
    numpy = None

ROOT = Path(__file__).resolve().parents[2]
CARINA = Path(os.environ["CARINA"])
CONFIGS = Path(os.environ["CARINA_CONFIGS"])
MODEL = (ROOT / "examples/shapes/shapes.tflite").read_bytes()
COMPILED = "output/net_vela.tflite"
ARCHIVE = "output/net_vela.npz"

needs_configs = unittest.skipUnless(CONFIGS.is_dir(), "needs the vendors' .ini files")
needs_numpy = unittest.skipUnless(numpy, "needs NumPy")


def hardware(npu, file, system, mode):
    config = file if file == "Arm/vela.ini" else shlex.quote(str(CONFIGS / file))
    return (
        f"--accelerator-config=ethos-{npu} --config {config} "
        f"--system-config {system} --memory-mode={mode}"
    )


def recorded_tosa(wanted):
    """A file from tools/oracle/tosa_generate.py, and the sizes of its inputs and outputs."""
    name_index, model_index = -3, -2
    rest = memoryview((ROOT / "tests/reference/recorded_tosa.bin").read_bytes())
    name, found = None, {}
    while rest:
        index, size = struct.unpack_from("<ii", rest)
        contents, rest = bytes(rest[8 : 8 + size]), rest[8 + size :]
        if index == name_index:
            name = contents.decode()
        elif name == wanted:
            found[index] = contents
    return found[model_index], [len(found[index]) for index in sorted(found) if index >= 0]


class Workplace(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "net.tflite").write_bytes(MODEL)

    def call(self, line, status=0, program=(CARINA,)):
        """Returns standard output, or standard error if a failure is expected."""
        environment = os.environ | {
            "PATH": f"{CARINA.parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "tools/vela_shim"),
        }
        done = subprocess.run(
            [*program, *shlex.split(line)],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.warnings = done.stderr
        return done.stderr if status else done.stdout

    def verify(self, compiled=COMPILED):
        self.assertIn("bit for bit", self.call(f"verify net.tflite {compiled} --inferences 2"))

    def rows(self, pattern):
        with next(self.folder.glob(pattern)).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def summary(self):
        (row,) = self.rows("output/net_summary_*.csv")
        return row

    def inspected(self, heading, compiled=COMPILED):
        return int(re.search(rf"^{heading} +(\d+)", self.call(f"inspect {compiled}"), re.M)[1])

    def output(self, name=COMPILED):
        return (self.folder / name).read_bytes()


class Callers(Workplace):
    def test_trace_viewers_find_each_operation_in_the_debug_database(self):
        (self.folder / "net.tflite").write_bytes(
            MODEL.replace(b"functional_1", b']]>"<&,\n\xff\0ab')
        )
        summary = json.loads(self.call("net.tflite --enable-debug-db --optimise Size --json"))
        tables = {
            table.get("name"): list(csv.DictReader(table.text.strip().splitlines()))
            for table in ElementTree.parse(self.folder / "output/net_debug.xml").findall("table")
        }
        source, perf = ({row["id"]: row for row in tables[name]} for name in ("source", "perf"))
        self.assertEqual([row["ext_key"] for row in source.values()], [str(i) for i in range(10)])
        self.assertEqual([row["id"] for row in tables["group"]], list(perf))
        self.assertEqual(
            [int(row["op_cycles"]) for row in perf.values()],
            [layer["cycles"] for layer in summary["layers"]],
        )
        commands = self.output().partition(b"COP1")[2][28:]
        opcodes = {
            "CONV_2D": 2,
            "FULLY_CONNECTED": 2,
            "DEPTHWISE_CONV_2D": 3,
            "MAX_POOL_2D": 5,
            "ADD": 6,
        }
        found = {}
        for row in tables["queue"]:
            operator = source[perf[row["scheduled_id"]]["source_id"]]["operator"]
            found.setdefault(operator, set()).add(commands[int(row["offset"])])
        for operator, opcode in opcodes.items():
            self.assertEqual(found[operator], {opcode}, operator)

    def test_the_debug_database_counts_a_tosa_files_own_operators(self):
        self.call(f"{shlex.quote(str(ROOT / 'examples/shapes/shapes.tosa'))} --enable-debug-db")
        table = ElementTree.parse(self.folder / "output/shapes_debug.xml").find("table")
        rows = list(csv.DictReader(table.text.strip().splitlines()))
        self.assertEqual([row["operator"] for row in rows[:2]], ["CONV_2D", "RESCALE"])
        # The constants come first, and they are operators too.
        self.assertEqual([int(row["ext_key"]) for row in rows[:2]], [54, 55])

    @needs_configs
    def test_evaluation_kit(self):
        flags = hardware(
            "u55-128", "Arm/default_vela.ini", "Ethos_U55_High_End_Embedded", "Shared_Sram"
        )
        self.call(
            f"net.tflite {flags} --optimise Performance --arena-cache-size=2097152 --output-dir=kit"
        )
        (self.folder / "kit/net_vela.tflite").rename(self.folder / "net_vela_H128.tflite")
        self.verify("net_vela_H128.tflite")

    def test_tflite_micro(self):
        self.call("--accelerator-config=ethos-u55-256 net.tflite --output-dir output")
        self.assertEqual(self.summary()["system_config"], "Ethos_U55_High_End_Embedded")
        self.verify()

    @needs_configs
    def test_openmv(self):
        flags = hardware("u55-256", "OpenMV/vela.ini", "RTSS_HP_SRAM_OSPI", "Shared_Sram")
        self.call(f"{flags} --optimise Size --output-dir output net.tflite")
        row = self.summary()
        self.assertEqual(
            list(row.values())[1:5], ["net", "Ethos_U55_256", "RTSS_HP_SRAM_OSPI", "Shared_Sram"]
        )
        seconds = float(row["inference_time"])
        self.assertAlmostEqual(seconds * float(row["inferences_per_second"]), 1)
        cycles = json.loads(self.call(f"profile {COMPILED} {flags} --json"))["cycles"]
        self.assertAlmostEqual(seconds * float(row["core_clock"]), cycles)
        self.assertEqual(float(row["sram_memory_used"]) * 1024, self.inspected("Arena"))

    @needs_configs
    def test_himax_and_seeed(self):
        flags = hardware("u55-64", "Himax/himax_vela.ini", "My_Sys_Cfg", "My_Mem_Mode_Parent")
        self.assertIn("Total SRAM used", self.call(f"{flags} --verbose-performance net.tflite"))
        self.verify()

    @needs_configs
    def test_nuvoton(self):
        flags = hardware(
            "u55-256", "Nuvoton/default_vela.ini", "Ethos_U55_High_End_Embedded", "Shared_Sram"
        )
        self.call(f"net.tflite {flags} --optimise=Performance --arena-cache-size=65536")
        row = self.summary()
        self.assertEqual(float(row["sram_memory_used"]) * 1024, self.inspected("Arena"))
        self.assertEqual(
            float(row["off_chip_flash_memory_used"]) * 1024,
            self.inspected("Constants") + self.inspected("Commands") + 32,
        )

    @needs_configs
    def test_renesas_ra8p1(self):
        for mode in ("Sram_Only", "Shared_Sram"):
            flags = hardware("u55-256", "Renesas/RA8P1_vela.ini", "RA8P1", mode)
            module = (sys.executable, "-B", "-m", "ethosu.vela")
            out = self.call(f"net.tflite {flags} --optimise Performance", program=module)
            self.assertEqual(re.search(r"CPU operators\s*=\s*(\d+)", out)[1], "0")
            sram = float(re.search(r"Total SRAM used\s+([\d.]+)\s*KiB", out)[1])
            self.assertAlmostEqual(sram, self.inspected("Arena") / 1024, delta=0.006)

    @needs_configs
    def test_renesas_rzg3e(self):
        flags = hardware(
            "u55-256", "Renesas/RZG3E_vela.ini", "RZG3E_DIRECT_DRIVE", "Dedicated_Sram"
        )
        self.call(f"{flags} net.tflite")
        self.assertEqual(self.summary()["feature_map_storage_area"], "DRAM")
        self.verify()

    def test_nxp(self):
        self.call("net.tflite --accelerator-config ethos-u65-256")
        self.assertEqual(self.summary()["arena_cache_size"], "384.0")
        self.verify()

    def test_cmsis_toolbox(self):
        names = self.call("--list-configs Arm/vela.ini").split()
        self.assertIn("System_Config.Ethos_U55_Deep_Embedded", names)
        self.assertIn("Memory_Mode.Sram_Only", names)
        flags = hardware("u55-128", "Arm/vela.ini", "Ethos_U55_Deep_Embedded", "Sram_Only")
        self.assertIn("const_mem_area = Axi0", self.call(f"{flags} --verbose-config net.tflite"))

    def test_ambiq(self):
        (self.folder / "made.ini").write_text(
            "[System_Config.Board]\ncore_clock=250e6\naxi0_port=Sram\naxi1_port=OnChipFlash\n"
            "[Memory_Mode.Mode]\nconst_mem_area=Axi1\n"
        )
        out = self.call(
            "net.tflite --config made.ini --system-config Board --memory-mode Mode "
            "--verbose-performance"
        )
        row, layers = self.summary(), self.rows("output/net_per-layer.csv")
        self.assertEqual((len(row), len(layers[0])), (52, 16))
        self.assertEqual(sum(int(each["MAC Count"]) for each in layers), int(row["nn_macs"]))
        cycles = [int(each["Op Cycles"]) for each in layers]
        self.assertAlmostEqual(sum(cycles), int(row["cycles_total"]), delta=len(layers))
        table = [line.split() for line in out.splitlines() if re.match(r"(\w+) +\1 +NPU ", line)]
        self.assertEqual([int(cells[5]) for cells in table], cycles)


@needs_numpy
class ExecuTorch(Workplace):
    U55 = ("u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram")
    U85 = ("u85-256", "Ethos_U85_SYS_DRAM_Mid", "Sram_Only")

    def export(self, contents, npu, system, mode, flags="", status=0):
        """It calls Vela in its own process, and ignores what that returns."""
        (self.folder / "out.tosa").write_bytes(contents)
        script = "import sys; from ethosu.vela import vela; vela.main(sys.argv[1:])"
        return self.call(
            f"--accelerator-config=ethos-{npu} --config=Arm/vela.ini --output-format=raw "
            f"--system-config={system} --memory-mode={mode} --output-dir=output out.tosa {flags}",
            status,
            (sys.executable, "-B", "-c", script),
        )

    def load(self):
        """The sizes in bytes of the inputs and of the outputs, in the archive's order."""
        archive = "output/out_vela.npz"
        with numpy.load(self.folder / archive, allow_pickle=False) as file:
            data = dict(file)
        self.assertEqual(data["cmd_data"].tobytes()[:4], b"COP1")
        self.assertGreaterEqual(
            len(data["weight_data"].tobytes()), self.inspected("Constants", archive)
        )
        self.assertIsInstance(data["scratch_shape"][0], numpy.int64)
        self.assertNotIn(5, data["variable_region"])
        sides = []
        for role in ("input", "output"):
            columns = (data[f"{role}_{key}"] for key in ("shape", "elem_size", "offset", "region"))
            sides.append([])
            for shape, size, offset, region in zip(*columns, strict=True):
                self.assertEqual((len(shape), region), (6, 1))
                self.assertLessEqual(offset + shape.prod() * size, data["scratch_shape"][0])
                sides[-1].append(shape.prod() * size)
        self.assertIn("bit for bit", self.call(f"verify out.tosa {archive} --inferences 2"))
        return sides

    def test_a_network(self):
        for target, flags in ((self.U55, "--verbose-all"), (self.U85, "")):
            self.export((ROOT / "examples/shapes/shapes.tosa").read_bytes(), *target, flags)
            self.assertEqual([len(side) for side in self.load()], [1, 1])

    def test_inputs_and_outputs_keep_their_positions(self):
        for name in ("select_int16_0", "movement_int8_0", "cast_int32_0"):
            contents, sizes = recorded_tosa(name)
            self.export(contents, *self.U55)
            inputs, outputs = self.load()
            self.assertEqual(inputs + outputs, sizes)

    def test_a_refusal_is_an_exception(self):
        contents, _ = recorded_tosa("intdiv_int32_0")
        self.assertRegex(self.export(contents, *self.U55, status=1), "RuntimeError: .*DIV.*U85")


class Flags(Workplace):
    def test_old_and_verbose_flags_leave_the_output_alone(self):
        self.call("net.tflite")
        plain = self.output()
        topics = (
            "all config graph quantization packing tensor-purpose tensor-format schedule "
            "allocation operators weights progress high-level-command-stream "
            "register-command-stream cycle-estimate"
        )
        self.call(
            " ".join(f"--verbose-{topic}" for topic in topics.split())
            + " --timing --show-subgraph-io-summary --show-cpu-operations --recursion-limit=2000"
            " --max-block-dependency 3 --hillclimb-max-iterations 9 --tensor-allocator HillClimb"
            " --debug-force-regor --debug-force-legacy-core --accel ethos-u55-256 net.tflite"
            " --experimental-softmax-int16-neg-exp-range 10.0"
        )
        self.assertEqual((self.output(), self.warnings), (plain, ""))
        self.call("net.tflite --disable-cascading --disable-fwd --tensor-allocator=Greedy")
        self.assertEqual(self.warnings.count("has no effect"), 3)

    def test_mistakes_name_what_is_valid(self):
        for flags, status, advice in [
            ("--cop-format COP3", 2, "COP1,COP2"),
            ("--output-format npz", 2, "raw"),
            ("--cpu-tensor-alignment 24", 2, "power of two"),
            ("--optimse Size", 2, "--optimise"),
            ("--output-dir= --json", 2, "empty"),
            ("--tensor-allocator Best", 2, "--tensor-allocator: Best not in {HillClimb,"),
            ("--accelerator-config ethos-u99", 1, "ethos-u65-512"),
            ("--output x", 2, "--output-dir"),
            ("--experimental-softmax-int16-neg-exp-range=12", 2, "must be 10"),
            ("--ignore-ops CONV2D", 1, "CONV_2D"),
            ("--separate-io-regions", 1, "COP2"),
            ("--output-format raw --ignore-ops conv_2d", 1, "CPU"),
            ("--cop-format COP2 --separate-io-regions --ignore-ops conv_2d", 1, "CPU"),
        ]:
            self.assertIn(advice, self.call(f"net.tflite {flags}", status))
        self.assertFalse((self.folder / "output").exists())

    def test_questions_need_no_model(self):
        self.assertIn("Arm/vela.ini", self.call("--list-config-files"))
        self.call("--supported-ops-report")
        self.assertIn(b"CONV_2D", self.output("SUPPORTED_OPS.md"))

    def test_ignored_operators_stay_on_the_cpu_and_tensors_are_aligned(self):
        flags = "--ignore-ops conv_2d,WHILE --ignore-ops Softmax --cpu-tensor-alignment 1024"
        report = json.loads(self.call(f"{flags} net.tflite --json"))
        kept = {each["operator"] for each in report["cpu_operators"]}
        self.assertEqual(kept, {"CONV_2D", "SOFTMAX"})
        self.assertFalse(kept & {each["operator"] for each in report["layers"]})
        self.verify()
        listing = self.call(f"{flags} net.tflite --verbose-allocation")
        offsets = {int(each) for each in re.findall(r"at offset (\d+)", listing)}
        self.assertGreater(len(offsets), 1)
        self.assertEqual({offset % 1024 for offset in offsets}, {0})

    def test_every_form_of_output_verifies_and_profiles(self):
        for npu in ("u55-64", "u65-512", "u85-256"):
            for addressing, flag in ((1, ""), (2, "--separate-io-regions")):
                for form, compiled in (("tflite", COMPILED), ("raw", ARCHIVE)):
                    report = self.call(
                        f"net.tflite --accelerator-config ethos-{npu} --cop-format COP2 {flag} "
                        f"--output-format {form} --json"
                    )
                    file = self.output(compiled)
                    header = struct.unpack_from("<16I", file, file.index(b"COP2"))
                    self.assertEqual(header[12], addressing)
                    self.verify(compiled)
                    profile = self.call(f"profile {compiled} --json")
                    self.assertEqual(json.loads(profile)["cycles"], json.loads(report)["cycles"])

    @needs_numpy
    def test_an_archive_gives_quantisation_without_pickling(self):
        self.call("net.tflite --output-format raw")
        with numpy.load(self.folder / ARCHIVE, allow_pickle=False) as data:
            for role in ("input", "output"):
                self.assertGreater(data[f"{role}_quantization"][0]["scale"][0], 0)

    def test_a_damaged_archive_is_refused(self):
        self.call("net.tflite --output-format raw")
        whole = self.output(ARCHIVE)
        for damaged in (
            whole[:-40],
            whole.replace(b"COP1", b"COP9"),
            whole.replace(b"input_shape", b"input_shade"),
        ):
            (self.folder / ARCHIVE).write_bytes(damaged)
            self.assertIn("net_vela.npz: ", self.call(f"inspect {ARCHIVE}", 1))

    def test_outputs_appear_together_or_not_at_all(self):
        def contents():
            return {p.name: p.is_file() and p.read_bytes() for p in self.folder.glob("output/*")}

        self.call("net.tflite --accelerator-config ethos-u55-32")
        (self.folder / "output/net_per-layer.csv").mkdir()
        before = contents()
        for flags in ("", "--output-format raw"):
            self.call(f"net.tflite --verbose-performance {flags}", 1)
            self.assertEqual(contents(), before)

    def test_names_stay_text(self):
        name = json.loads(self.call("net.tflite --json"))["layers"][0]["output"].encode()
        hostile = b'=A1,"\n\xff'.ljust(len(name), b"x")
        self.assertEqual(len(hostile), len(name))
        (self.folder / "net.tflite").write_bytes(MODEL.replace(name, hostile))
        json.loads(self.call("net.tflite --verbose-performance --json"))
        shown = self.rows("output/net_per-layer.csv")[0]["Name"]
        self.assertEqual(shown.rstrip("x"), "'=A1,\"\\x0a\ufffd")


if __name__ == "__main__":
    unittest.main(verbosity=2)
