"""Long commands show progress on a terminal, and nowhere else."""

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import sys
import tempfile
import termios
import unittest
from pathlib import Path

MODEL = str(Path(__file__).resolve().parents[2] / "examples/shapes/shapes.tflite")
COMPILED = "output/shapes_vela.tflite"
COMMANDS = {
    "Compiling": [MODEL],
    "Sweeping": ["sweep", MODEL],
    "for the report": [MODEL, "--report"],
    "Verifying": ["verify", MODEL, COMPILED, "--inferences=2"],
    "Reading": ["report", COMPILED],
}


def screen_after(written):
    """What stays on a terminal, where a carriage return lets a line be overwritten."""
    lines = []
    for line in written.split("\r\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return "\n".join(lines)


class Progress(unittest.TestCase):
    def setUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory())
        self.piped([MODEL])

    def start(self, arguments, delay, **streams):
        environment = os.environ | {"CARINA_PROGRESS_DELAY": str(delay)}
        line = [os.environ["CARINA"], *arguments]
        return subprocess.Popen(line, cwd=self.folder, env=environment, text=True, **streams)

    def piped(self, arguments):
        return self.start(
            arguments, 0, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ).communicate()

    def on_terminal(self, arguments, delay=0, columns=80, until=None):
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        written = ""
        with self.start(arguments, delay, stdout=theirs, stderr=theirs) as child:
            os.close(theirs)
            with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
                while not (until and until in written) and (more := os.read(ours, 4096)):
                    written += more.decode()
            if until:
                child.kill()
        os.close(ours)
        return written

    def test_a_terminal_shows_it_and_a_pipe_does_not(self):
        for activity, arguments in COMMANDS.items():
            with self.subTest(activity):
                out, error = self.piped(arguments)
                written = self.on_terminal(arguments)
                self.assertEqual(error, "")
                self.assertRegex(written, rf"\r[^\n\r]*{activity}[^\n\r]*, \d+ s")
                self.assertEqual(screen_after(written), out)

    def test_a_job_shorter_than_the_delay_is_quiet(self):
        self.assertEqual(
            self.on_terminal([MODEL], delay=3600).replace("\r\n", "\n"), self.piped([MODEL])[0]
        )

    def test_an_error_replaces_it(self):
        arguments = [MODEL, "--arena-cache-size=16"]
        self.assertEqual(screen_after(self.on_terminal(arguments)), self.piped(arguments)[1])

    def test_a_long_verification_counts_its_inferences(self):
        arguments = ["verify", MODEL, COMPILED, "--inferences=1000000"]
        written = self.on_terminal(arguments, delay=0.2, until="of 1000000")
        self.assertRegex(written, r"\[#*\.+\] Verifying inference \d+ of 1000000")

    def test_it_does_not_wrap(self):
        first = self.on_terminal([MODEL], columns=10).split("\r")[1]
        self.assertRegex(first, r"^. Compili$")


if __name__ == "__main__":
    try:
        for end in pty.openpty():
            os.close(end)
    except OSError:
        print("Needs a pseudo-terminal; is /dev/pts mounted?")
        sys.exit(77)
    unittest.main()
