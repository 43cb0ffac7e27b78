import subprocess
import sys
from pathlib import Path

import served


def test_kernels_in_the_interpreter(tmp_path):
    suite = Path(__file__).with_name("on_the_device.py")
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "--foothill=a2",
        suite,
    ]
    done = subprocess.run(command, env=served.environment(tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-4000:]
