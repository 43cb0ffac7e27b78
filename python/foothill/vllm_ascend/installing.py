"""Installs vLLM for a CPU, and only the Apache-licensed Python of vllm-ascend.

Both wheels are packed again with fewer files and requirements, and no code changed. So pip
resolves, lists and removes them like any others.
"""

import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from foothill.settings import soc_family

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_DATA = tomllib.loads(Path(__file__).with_name("releases.toml").read_text(encoding="utf-8"))
_LEFT_OUT = re.compile("|".join(_DATA["left_out"].split()))
_CANN_LICENCE = re.compile(rb"CANN[\s#]+Open[\s#]+Software", re.IGNORECASE)
_REQUIREMENT = re.compile(r"^Requires-Dist: ([\w.-]+).*\n", re.MULTILINE)
_BUILD_INFO, _EXTENSION = "vllm_ascend/_build_info.py", "vllm_ascend/vllm_ascend_C.py"
DEVICE_TYPES = {"a2": "A2", "a3": "A3", "950": "A5"}
"""The plug-in's name for each chip."""


class Release(NamedTuple):
    version: str
    vllm: str
    python: list[int]
    also: list[str]
    known_kernels: list[str]


RELEASES = {version: Release(version, **row) for version, row in _DATA["releases"].items()}


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def is_set_up() -> bool:
    """Whether this environment's vllm-ascend is one that install() put there."""
    return installed_version("vllm-ascend") is not None and _located(_EXTENSION).exists()


def has(release: Release) -> bool:
    versions = installed_version("vllm-ascend"), installed_version("vllm")
    return is_set_up() and versions == (release.version, release.vllm)


def install(release: Release) -> None:
    """pip shows its progress on standard error."""
    names = f"vllm=={release.vllm}", f"vllm-ascend=={release.version}"
    if not has(release):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _pip("download", "--no-deps", "--only-binary=:all:", "--dest", folder, *names)
            (server,), (plugin,) = folder.glob("vllm-*.whl"), folder.glob("vllm_ascend-*.whl")
            wheels = _for_a_cpu(server, folder / "new"), _python_of(plugin, folder / "new", release)
            _pip("install", "--no-deps", "--force-reinstall", *wheels)
    _pip("install", *names)  # Their requirements, also after a run that was cut short.


def choose_chip(soc: str) -> None:
    """The plug-in's build fixes its chip in this file."""
    _located(_BUILD_INFO).write_text(
        f"from {__name__} import require_chip\n\n"
        f"require_chip({soc!r})\n__device_type__ = {DEVICE_TYPES[soc]!r}\n"
    )
    for cached in _located(_BUILD_INFO).parent.glob("__pycache__/_build_info.*"):
        cached.unlink()  # Python would trust it within the same second.


def require_chip(soc: str) -> None:
    """The plug-in calls this as it starts. Its own errors would not name these variables."""
    chosen = (soc_family() or "950").lower()  # With no chip named, the device is a 950.
    if chosen != soc or os.environ.get("FOOTHILL_DEVICE", "").strip() != "npu":
        raise RuntimeError(
            f"vllm-ascend is set up for {soc}, so it needs FOOTHILL_DEVICE=npu FOOTHILL_SOC={soc}. "
            "For another chip, run `foothill setup vllm-ascend` again with --soc and --version"
        )


def _located(file: str) -> Path:
    return Path(str(importlib.metadata.distribution("vllm-ascend").locate_file(file)))


def _pip(*words: object) -> None:
    status = subprocess.run([sys.executable, "-m", "pip", *map(str, words)], stdout=2).returncode
    if status != 0:
        raise ValueError(f"`pip {words[0]}` failed, as it says above; setup can be run again")


def _for_a_cpu(wheel: Path, folder: Path) -> Path:
    def is_kept(name: str, read: Callable[[], bytes]) -> bool:
        return not name.endswith(".so") or "spinloop" in name or "fs_io" in name

    return _repacked(wheel, folder, is_kept, _DATA["pinned_by_plugin"].split(), [], {})


def _python_of(wheel: Path, folder: Path, release: Release) -> Path:
    def is_kept(name: str, read: Callable[[], bytes]) -> bool:
        if {"_cann_ops_custom", "csrc"} & set(name.split("/")):
            return False
        return (name.endswith(".py") or ".dist-info/" in name) and not _CANN_LICENCE.search(read())

    stand_in = '"""The extension only registers operators, and Foothill has done that."""\n'
    return _repacked(wheel, folder, is_kept, [], release.also, {_EXTENSION: stand_in})


def _repacked(
    wheel: Path,
    folder: Path,
    is_kept: Callable[[str, Callable[[], bytes]], bool],
    unrequired: list[str],
    required: Iterable[str],
    added: dict[str, str],
) -> Path:
    def requirement(line: re.Match[str]) -> str:
        name = line[1].lower().replace("_", "-")
        is_dropped = name in unrequired or _LEFT_OUT.fullmatch(name)
        return "" if is_dropped else line[0].replace("+cpu", "")  # PyPI has no such build.

    folder.mkdir(exist_ok=True)
    with ZipFile(wheel) as source, ZipFile(folder / wheel.name, "w") as target:
        (record,) = (name for name in source.namelist() if name.endswith(".dist-info/RECORD"))
        for member in source.infolist():
            name = member.filename
            if name == record or member.is_dir() or not is_kept(name, partial(source.read, name)):
                continue
            content = source.read(member)
            if name.endswith(".dist-info/METADATA"):
                head, _, rest = _REQUIREMENT.sub(requirement, content.decode()).partition("\n\n")
                more = "".join(f"\nRequires-Dist: {each}" for each in required)
                content = f"{head}{more}\n\n{rest}".encode()
            target.writestr(member, content, compresslevel=1)
        for name, text in added.items():
            target.writestr(name, text)
        target.writestr(record, "".join(f"{name},,\n" for name in [*target.namelist(), record]))
    return folder / wheel.name
