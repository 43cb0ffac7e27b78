"""An output folder that appears whole or not at all, and replaces only an earlier checkpoint."""

import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from foothill.checkpoint.files.companions import TEMPLATES
from foothill.checkpoint.files.text import CheckpointError
from foothill.checkpoint.output.ownership import checkpoint_files, digest_of, keep_private
from foothill.checkpoint.output.signals import postponed
from foothill.checkpoint.output.writer import write_file
from foothill.checkpoint.pipeline import INDEX

_PARTIAL = re.compile(r"\.(?P<name>.*)\.[0-9a-f]{8}\.partial")
_WEIGHTS = re.compile(r".*\.safetensors(\.index\.json)?|pytorch_model.*|quant_model_description.*")
# Leaves room in a name of 255 bytes.
_NAME_LENGTH = 50


class Source(Protocol):
    @property
    def folder(self) -> Path: ...

    @property
    def paths(self) -> set[Path]:
        """What the new weights are made from."""


@contextmanager
def staged(
    target: Path,
    force: bool,
    source: Source | None,
    copies: Mapping[str, bytes | Path],
    texts: Sequence[Path] = (),
) -> Iterator[Path]:
    """Gives a hidden folder with the source's `copies`, whose files become the target's in the end.

    An existing target is filled rather than replaced, so it keeps its mount and its permissions.
    For a model in memory there is no source, and the target may hold anything but weights.
    """
    place = Path(os.path.realpath(target))
    if place.exists() and not place.is_dir():
        raise CheckpointError(target, "is a file; the output is a folder")
    home = place if place.exists() else place.parent
    stage = home / f".{place.name[:_NAME_LENGTH]}.{secrets.token_hex(4)}.partial"
    new_parents = [folder for folder in stage.parents if not folder.exists()]
    model, inputs = set[Path](), list(texts)
    if source:
        model = {source.folder, *source.paths}
        inputs += [*source.folder.iterdir(), *source.folder.glob(f"{TEMPLATES}/*"), *model]
        inputs += [each for each in copies.values() if isinstance(each, Path)]
    replaceable = partial(_files_to_replace, target, stage, force, inputs, source is None)
    try:
        stage.mkdir(parents=True)
        keep_private(stage, model)
        with ExitStack() as held:
            # Without locks, as on some network file systems, no run removes another's folder.
            with suppress(OSError):
                held.enter_context(_locked(stage))
            _remove_abandoned(place)
            for name, content in copies.items():
                write_file(stage / name, b"")
                if source:
                    origin = source.folder / name
                    keep_private(stage / name, [origin, origin.parent, source.folder])
                write_file(stage / name, content)
            replaceable()  # Before the long work too.
            yield stage
            for path in filter(Path.is_file, stage.rglob("*")):
                if path.relative_to(stage).as_posix() not in copies:
                    keep_private(path, model)
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            replaced = replaceable()
            with postponed():
                _commit(stage, place, replaced)
    except OSError as error:
        failed = Path(error.filename or stage)
        if failed.is_relative_to(stage):
            failed = target / failed.relative_to(stage)
        raise CheckpointError(failed, error.strerror or str(error)) from error
    finally:
        with postponed():
            shutil.rmtree(stage, ignore_errors=True)
            for folder in new_parents:
                with suppress(OSError):
                    folder.rmdir()


def _files_to_replace(
    target: Path, stage: Path, force: bool, inputs: list[Path], is_shared: bool
) -> set[Path]:
    """Raises unless the stage's files can take their place with nothing of the user's lost."""
    place = Path(os.path.realpath(target))
    if not place.exists() or not _contents(place):
        return set()
    replaced = checkpoint_files(place)
    for path in sorted(place.iterdir()) if is_shared else ():
        if path not in replaced and _WEIGHTS.fullmatch(path.name):
            cause = "belongs to weights that Foothill did not write; choose another folder"
            raise CheckpointError(target / path.name, cause)
    if not (replaced or is_shared):
        cause = "has files, and no checkpoint that Foothill wrote; choose a new or an empty folder"
        raise CheckpointError(target, cause)
    for new in stage.iterdir():
        if (old := place / new.name) not in replaced and os.path.lexists(old):
            if digest_of(old) is None or digest_of(old) != digest_of(new):
                cause = "is in the way, and is not as an earlier checkpoint left it; move it away"
                raise CheckpointError(target / new.name, cause)
            replaced.add(old)
    names = {path.name for path in replaced}
    for path in _on_the_way_to(inputs):
        if path.name in names and path.parent.exists() and path.parent.samefile(place):
            raise CheckpointError(target / path.name, "is among the inputs; choose another folder")
    if not force:
        raise CheckpointError(target, "holds an earlier checkpoint; give --force to replace it")
    return replaced


def _on_the_way_to(paths: list[Path]) -> set[Path]:
    """Each folder, link and file that opening these passes through."""
    visited, pending = set(), [path.absolute() for path in paths]
    while pending:
        if (path := pending.pop()) not in visited:
            visited.add(path)
            pending.append(path.parent)
            if path.is_symlink():
                pending.append(Path(os.path.realpath(path.parent)) / path.readlink())
    return visited


def _contents(place: Path) -> list[Path]:
    """A new file system is not empty, nor is the output of a run that was killed."""
    own = {"lost+found"} if place.is_mount() else set()
    return [
        path
        for path in place.iterdir()
        if path.name not in own and not _is_partial(path, place.name)
    ]


def _is_partial(path: Path, name: str) -> bool:
    match = _PARTIAL.fullmatch(path.name)
    return match is not None and match["name"] == name[:_NAME_LENGTH] and not path.is_symlink()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned(place: Path) -> None:
    """What SIGKILL or a power cut left. A live run holds the lock of its own."""
    for path in (*place.parent.glob(".*.partial"), *place.glob(".*.partial")):
        if _is_partial(path, place.name):
            with suppress(OSError), _locked(path):
                shutil.rmtree(path)


def _commit(stage: Path, place: Path, replaced: set[Path]) -> None:
    if not place.exists():
        stage.rename(place)
        return
    old = place / stage.with_suffix(".old").name
    for path in replaced:
        if path.exists() and (stage / path.name).exists():
            keep_private(stage / path.name, [path])

    # A folder without its config does not load, so that goes first and comes last.
    def is_config(path: Path) -> bool:
        return path.name in ("config.json", INDEX)

    moves = [(path, old / path.name) for path in sorted(replaced, key=is_config, reverse=True)]
    moves += [(path, place / path.name) for path in sorted(stage.iterdir(), key=is_config)]
    old.mkdir()
    done: list[tuple[Path, Path]] = []
    try:
        for origin, goal in moves:
            done.append((origin.rename(goal), origin))
    except OSError:
        for moved, origin in reversed(done):
            moved.rename(origin)
        old.rmdir()
        raise
    shutil.rmtree(old)
