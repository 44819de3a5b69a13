"""Opens reports in headless Chromium, and compares what they show with what the command says."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from urllib.parse import unquote

HERE = Path(__file__).resolve().parent
BUNDLED = HERE.parents[1] / "examples/shapes/shapes.tflite"
CHROMIUM = shutil.which("chromium")
HOSTILE = "</script><script>fail()</script><img src=x onerror=fail()><!--\"'&amp;"


def number(shown):
    return int(re.match(r"[\d,]+", shown)[0].replace(",", ""))


class Workplace(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copy(BUNDLED, self.folder / "net.tflite")

    def carina(self, *arguments, status=0):
        """Returns standard output, or standard error if a failure is expected."""
        line = [os.environ["CARINA"], *arguments]
        done = subprocess.run(
            line, cwd=self.folder, capture_output=True, text=True, errors="replace"
        )
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stderr if status else done.stdout

    def compile(self, *arguments):
        return json.loads(self.carina(*arguments, "--json"))

    def write_deep_model(self, file, blocks, prefix=b""):
        line = [os.environ["WRITE_DEEP_MODEL"], str(blocks), prefix]
        (self.folder / file).write_bytes(subprocess.check_output(line))

    def data_of(self, report):
        page = (self.folder / report).read_text()
        return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


class Files(Workplace):
    def test_the_same_command_gives_the_same_bytes_and_the_same_model(self):
        self.carina("net.tflite", "--output-dir=plain")
        for folder in "ab":
            self.carina("net.tflite", "--report", f"--output-dir={folder}")
        for x, y, name in [("a", "b", "net_report.html"), ("a", "plain", "net_vela.tflite")]:
            self.assertEqual(*[(self.folder / each / name).read_bytes() for each in (x, y)])

    def test_the_flag_takes_a_page_but_never_the_model(self):
        self.carina("--report", "net.tflite")
        self.carina("compile", "--report", "pages/a.html", "net.tflite", "--output-format=RAW")
        self.carina("net.tflite", "--report=b.html", "--arena-cache-size=16", status=1)
        self.assertIn(".html", self.carina("net.tflite", "--report=net.tflite", status=2))
        for report in ("output/net_report.html", "pages/a.html", "b.html"):
            self.assertEqual(self.data_of(report)["builds"][0]["label"], "net")

    def test_no_two_tensors_share_a_byte_of_the_map(self):
        self.write_deep_model("deep.tflite", 3)
        for npu, goal in itertools.product(
            ["u55-64", "u65-512", "u85-256"], ["Size", "Performance"]
        ):
            flags = [f"--accelerator-config=ethos-{npu}", f"--optimise={goal}"]
            summary = self.compile("deep.tflite", "--report", *flags)
            self.carina("report", "output/deep_vela.tflite")
            for report in ("output/deep_report.html", "output/deep_vela_report.html"):
                (build,) = self.data_of(report)["builds"]
                self.assertEqual(build["sram"], summary["sram_bytes"])
                for memory in build["memories"]:
                    self.check_map(memory, len(build["steps"]))

    def check_map(self, memory, steps):
        self.assertGreater(max(block[4] for block in memory["blocks"]), 0.9 * memory["size"])
        for step in range(steps):
            live = sorted(b[3:] for b in memory["blocks"] if b[1] <= step < b[2])
            edges = [0, *itertools.chain(*live), memory["size"]]
            self.assertEqual(edges, sorted(edges))

    def test_layers_have_the_summarys_cycles_when_operations_are_chained(self):
        summary = self.compile("net.tflite", "--report", "--accelerator-config=ethos-u85-256")
        (build,) = self.data_of("output/net_report.html")["builds"]
        self.assertEqual(
            [row[5] for row in build["layers"]], [each["cycles"] for each in summary["layers"]]
        )

    def test_a_refused_cpu_operator_gets_a_report_and_no_model(self):
        self.write_deep_model("deep.tflite", 1)
        self.assertIn(
            "see output/deep_report.html",
            self.carina("deep.tflite", "--report", "--npu-only", status=1),
        )
        self.assertEqual(os.listdir(self.folder / "output"), ["deep_report.html"])
        self.assertIn("DEQUANTIZE", self.data_of("output/deep_report.html")["failure"])

    def test_mistakes_write_nothing(self):
        self.carina("net.tflite", "--output-dir=.")
        (self.folder / "cut.tflite").write_bytes(BUNDLED.read_bytes()[:999])
        for line, status, cause in [
            ("cut.tflite --report", 1, "cut.tflite: "),
            ("report net.tflite", 1, "not a compiled one"),
            ("report net_vela.tflite absent.npz", 1, "absent.npz: "),
            ("report net_vela.tflite --model net_vela.tflite", 1, "already compiled"),
            ("report net_vela.tflite --board corstone_300", 1, "compiled for ethos-u55-256"),
            ("report net_vela.tflite -o ./net_vela.tflite", 1, "its own input"),
            ("report net_vela.tflite net_vela.tflite net_vela.tflite", 2, "--help"),
        ]:
            self.assertIn(cause, self.carina(*line.split(), status=status))
        self.assertFalse((self.folder / "output").exists())


@unittest.skipUnless(CHROMIUM, "needs Chromium")
class Browser(Workplace):
    def open(self, report, width=1280):
        """What probe.js sees, after the checks that every report must pass."""
        page = (self.folder / report).read_text()
        probe = f"<script>{(HERE / 'probe.js').read_text()}</script>"
        copy = self.folder / "probed.html"
        copy.write_text(page.replace("<body>", "<body>" + probe, 1))
        flags = (
            "--headless --dump-dom --no-sandbox --disable-gpu --disable-dev-shm-usage "
            "--no-first-run --disable-background-networking --no-proxy-server "
            f"--window-size={width},900"
        )
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        line = [CHROMIUM, *flags.split(), offline, f"--user-data-dir={self.folder}/browser"]
        done = subprocess.run([*line, copy.as_uri()], capture_output=True, text=True, timeout=300)
        found = re.search(r'<pre id="seen">(.*?)</pre>', done.stdout)
        self.assertTrue(found, done.stderr[-2000:])
        seen = json.loads(unquote(found[1]))

        for fault in ("errors", "crowded", "spilt"):
            self.assertEqual(seen[fault], [], fault)
        self.assertFalse(seen["scrollsSideways"])
        self.assertGreater(min(seen["colours"]), 3)
        self.assertIn("Cycles are modelled, not measured", seen["text"])
        self.assertNotRegex(seen["text"], r"NaN|undefined|Infinity|\[object")
        self.assertNotRegex(page, r"https?:|url\(|@import")
        return seen

    def check_headlines(self, seen, *summaries):
        shown = {
            name: [number(each) for each in values] for name, values in seen["headlines"].items()
        }
        expected = {
            "sram": [s["sram_bytes"] for s in summaries],
            "cycles": [s["cycles"] for s in summaries],
            "flash": [s["constant_bytes"] + s["command_bytes"] for s in summaries],
        }
        self.assertEqual(shown, expected)

    def test_the_figures_are_the_summarys(self):
        summary = self.compile("net.tflite", "--report", "--ignore-ops=MAX_POOL_2D")
        seen = self.open(summary["files"][-1])
        self.check_headlines(seen, summary)
        self.assertEqual(seen["failure"], [])
        self.assertEqual(
            [number(row[5]) for row in seen["layers"]],
            sorted((layer["cycles"] for layer in summary["layers"]), reverse=True),
        )
        self.assertAlmostEqual(
            sum(number(row[2]) for row in seen["causes"]), summary["cycles"], delta=30
        )
        flash = {row[0]: number(row[2]) for row in seen["flash"]}
        self.assertEqual(flash["Commands"], summary["command_bytes"])
        self.assertEqual(flash["The file"], (self.folder / summary["files"][0]).stat().st_size)
        # Ten bytes for each of 16 + 16 + 16 + 32 + 4 channels, in whole units of 16; one softmax.
        self.assertEqual((flash["Scales and biases"], flash["Lookup tables"]), (848, 1024))
        self.assertLess(flash.get("Padding, never read", 0), 16)
        ((operator, _, reason, _),) = seen["cpu"]
        self.assertIn("MAX_POOL_2D", operator)
        self.assertEqual(reason, summary["cpu_operators"][0]["reason"])

    def test_a_model_that_does_not_fit_shows_the_peak_of_the_error(self):
        error = self.carina("net.tflite", "--report", "--arena-cache-size=1500", status=1)
        self.assertEqual(os.listdir(self.folder / "output"), ["net_report.html"])
        seen = self.open("output/net_report.html")
        needed = int(re.search(r"needs (\d+) bytes", error)[1])
        self.assertIn(
            f"needs {needed:,} bytes of SRAM, which is {needed - 1500:,} over", seen["failure"][0]
        )
        listed = [[name, int(size)] for size, name in re.findall(r'(\d+) bytes of "(.*)"', error)]
        self.assertGreater(len(listed), 1)
        self.assertCountEqual(seen["peak"], listed)
        self.assertCountEqual(seen["marks"], [str(n + 1) for n in range(len(listed))])
        curve = json.loads(self.carina("sweep", "net.tflite", "--json"))
        self.assertEqual(
            [(number(row[0]), number(row[1])) for row in seen["curve"]],
            [(point["sram_bytes"], point["cycles"]) for point in curve],
        )
        self.assertEqual(seen["curveMarks"], ["This build"])

    def test_two_files_stand_side_by_side(self):
        fast = self.compile("net.tflite")
        small = self.compile("net.tflite", "--optimise=Size", "--output-format=raw")
        self.carina("report", fast["files"][0], small["files"][0], "--model=net.tflite")
        seen = self.open("output/net_vela_comparison.html")
        self.check_headlines(seen, fast, small)
        self.assertIn(f"B is {small['cycles'] / fast['cycles']:.2f}", seen["text"])
        self.assertEqual(seen["curveMarks"], ["A", "B"])

    def test_hostile_names_stay_text(self):
        file = "<img src=x onerror=fail()>\"'&lt;" + "W" * 150
        self.write_deep_model(f"{file}.tflite", 2, HOSTILE.encode() + b"\n\xff" + b"W" * 200)
        self.carina(f"{file}.tflite", "--report")
        seen = self.open(f"output/{file}_report.html", width=800)
        self.assertEqual(seen["title"], file)
        self.assertTrue(seen["peak"])
        for name, _ in seen["peak"]:
            self.assertTrue(name.startswith(HOSTILE + "\\x0a"), name)
        self.assertEqual(seen["scripts"], 3)
        self.assertNotIn("img", seen["tags"])

    def test_500_layers_stay_readable(self):
        self.write_deep_model("deep.tflite", 125)
        summary = self.compile("deep.tflite", "--report", "--optimise=Size")
        seen = self.open("output/deep_report.html")
        self.check_headlines(seen, summary)
        self.assertEqual(len(seen["layers"]), 500)
        self.assertEqual(seen["cpu"][0][3], summary["cpu_operators"][0]["remedy"])
        self.assertEqual(seen["peakHeading"], "At the peak: DEQUANTIZE on the CPU")
        self.assertEqual([size for _, size in seen["peak"]], [24 * 24 * 16 * 4, 24 * 24 * 16])
        self.assertRegex(seen["clicked"]["heading"], r"During layer (2[5-9]|3[0-4])\d, ")
        self.assertNotEqual(seen["zoomed"]["ticks"][0], seen["ticks"][0])


if __name__ == "__main__":
    outcome = unittest.main(exit=False).result
    sys.exit(1 if not outcome.wasSuccessful() else 77 if outcome.skipped else 0)
