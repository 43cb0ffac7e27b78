"""Compiles native/ for this torch, and keeps the result."""

import fcntl
import hashlib
import os
import platform
import shlex
import subprocess
import sys
from pathlib import Path

import torch

SOURCES = Path(__file__).with_name("native")
_TORCH = Path(torch.__file__).parent
FLAGS = [
    *("-std=c++20", f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"),
    *("-isystem", f"{_TORCH}/include", "-isystem", f"{_TORCH}/include/torch/csrc/api/include"),
]


def built_library() -> Path:
    identity = f"{torch.__version__} {torch.version.git_version} {platform.machine()}".encode()
    sources = [path.read_bytes() for path in sorted(SOURCES.iterdir())]
    digest = hashlib.sha256(b"".join([identity, *sources])).hexdigest()[:16]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foothill"
    library = folder / f"device-{digest}.so"
    if not library.exists():
        try:
            _build_once(library)
        except OSError as error:
            raise RuntimeError(
                f"the npu device could not be built: {error}. Its first use needs a C++20 compiler "
                "(c++, or CXX) and a folder that can be written (~/.cache, or XDG_CACHE_HOME)"
            ) from None
    return library


def _build_once(library: Path) -> None:
    """The ranks of a job arrive together. The system frees the lock of one that is killed."""
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if library.exists():
            return
        print(f"foothill: compiling the npu device, once, into {library}", file=sys.stderr)
        partial = library.with_suffix(".partial")
        command = [*shlex.split(os.environ.get("CXX") or "c++"), *FLAGS, str(SOURCES / "device.cc")]
        command += [
            "-O1",
            "-DNDEBUG",
            "-fPIC",
            "-fvisibility=hidden",
            "-shared",
            "-o",
            str(partial),
        ]
        command += [f"-L{_TORCH}/lib", "-lc10", "-ltorch_cpu"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            raise RuntimeError(
                f"the npu device does not compile with torch {torch.__version__}; "
                f"install(device='cpu') needs no compiler.\n{shlex.join(command)}\n"
                f"{result.stderr[:4000]}"
            )
        partial.replace(library)
