from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig


def main(args: list[str] | None = None) -> int:
    """Runs `carina` and returns its exit status. Given `args`, it raises on failure instead."""
    folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
    carina = shutil.which("carina", path=os.pathsep.join(folders))
    if carina is None:
        raise FileNotFoundError("the carina command is not installed")
    command = [carina, *(sys.argv[1:] if args is None else args)]
    # Through Python's own streams, which a caller may have redirected.
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    # As Vela does. ExecuTorch ignores the status, and would load an earlier run's output.
    if args is not None and done.returncode != 0:
        raise RuntimeError(done.stderr.strip() or f"carina ended with status {done.returncode}")
    return done.returncode
