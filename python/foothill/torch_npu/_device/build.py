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
_GET_A_COMPILER = "Install g++ 11 or newer (`apt install g++`), or name a C++20 compiler in CXX"


def built_library() -> Path:
    identity = f"{torch.__version__} {torch.version.git_version} {platform.machine()}".encode()
    sources = [path.read_bytes() for path in sorted(SOURCES.iterdir())]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foothill"
    library = folder / f"device-{_digest(b''.join([identity, *sources]))}.so"
    try:
        if not _is_whole(library):
            _build_once(library)
    except OSError as error:
        raise RuntimeError(
            f"the npu device cannot be kept in {folder}: {error}. "
            "Set XDG_CACHE_HOME to a folder that can be written"
        ) from None
    return library


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_whole(library: Path) -> bool:
    """Loading a damaged one would kill the process, so each ends with the digest of the rest."""
    content = library.read_bytes() if library.exists() else b""
    return content[-16:] == _digest(content[:-16]).encode()


def _build_once(library: Path) -> None:
    """The ranks of a job arrive together. The system frees the lock of one that is killed."""
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_whole(library):
            return
        print(f"foothill: compiling the npu device, once, into {library}", file=sys.stderr)
        partial = library.with_suffix(".partial")
        _compile(partial)
        content = partial.read_bytes()
        partial.write_bytes(content + _digest(content).encode())
        partial.replace(library)


def _compile(target: Path) -> None:
    command = [*shlex.split(os.environ.get("CXX") or "c++"), *FLAGS, str(SOURCES / "device.cc")]
    command += ["-O1", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-shared", "-o", str(target)]
    command += [f"-L{_TORCH}/lib", "-lc10", "-ltorch_cpu"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise RuntimeError(
            f"the npu device is compiled on first use, and {command[0]!r} cannot be run: "
            f"{error.strerror}. {_GET_A_COMPILER}"
        ) from None
    if result.returncode != 0:
        raise RuntimeError(
            f"the npu device does not compile with torch {torch.__version__}. {_GET_A_COMPILER}.\n"
            f"{shlex.join(command)}\n{result.stderr[:4000]}"
        )
