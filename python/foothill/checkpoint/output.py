"""An output folder that appears whole or not at all, and never at the cost of an input."""

import errno
import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from foothill.checkpoint.companions import TEMPLATES
from foothill.checkpoint.files import CheckpointError
from foothill.checkpoint.signals import postponed

_PARTIAL = re.compile(r"\.(?P<name>.*)\.[0-9a-f]{8}\.partial")
_EXISTS = "already exists; give --force to replace it"
# Leaves room in a name of 255 bytes.
_NAME_LENGTH = 50

Identity = tuple[int, int]


def files_of(folder: Path) -> list[Path]:
    """All that a command may read of a model."""
    return [folder, *folder.iterdir(), *folder.glob(f"{TEMPLATES}/*")]


def check_target(target: Path, force: bool, source: Path, texts: Sequence[Path] = ()) -> None:
    place = Path(os.path.realpath(target))
    if not place.exists():
        return
    if not place.is_dir():
        raise CheckpointError(target, "is a file; the output is a folder")
    # A folder that is only linked from the model's is not read.
    read = [path for path in files_of(source) if path == source or not path.is_dir()]
    needed = {"the source model": _folders_on_the_way(read)}
    needed["the calibration text"] = _folders_on_the_way([*texts])
    needed["the working folder"] = _folders_on_the_way([Path.cwd()])
    # Bind mounts can bring either in at any depth.
    doomed = (Path(folder) for folder, _, _ in os.walk(place)) if force else [place]
    for identity in map(_identity, doomed):
        for role, folders in needed.items():
            if identity in folders:
                raise CheckpointError(target, f"holds {role}; choose another folder")
    if _contents(place) and not force:
        raise CheckpointError(target, _EXISTS)


def _identity(path: Path) -> Identity:
    status = path.stat()
    return status.st_dev, status.st_ino


def _folders_on_the_way(paths: list[Path]) -> set[Identity]:
    """Each one that opening these passes through, links followed."""
    folders, visited, pending = set(), set(), [path.absolute() for path in paths]
    while pending:
        if (path := pending.pop()) in visited:
            continue
        visited.add(path)
        pending.append(path.parent)
        if path.is_symlink():
            pending.append(Path(os.path.realpath(path.parent)) / path.readlink())
        if path.is_dir():
            folders.add(_identity(path))
    return folders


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
def staged(target: Path, force: bool) -> Iterator[Path]:
    """Gives a hidden folder, whose files become the target's if all goes well.

    An existing target is filled rather than replaced, so it keeps its mount and its permissions.
    """
    place = Path(os.path.realpath(target))
    home = place if place.exists() else place.parent
    stage = home / f".{place.name[:_NAME_LENGTH]}.{secrets.token_hex(4)}.partial"
    new_parents = [folder for folder in stage.parents if not folder.exists()]
    try:
        stage.mkdir(parents=True)
        with ExitStack() as held:
            # Without locks, as on some network file systems, no run removes another's folder.
            with suppress(OSError):
                held.enter_context(_locked(stage))
            _remove_abandoned(place)
            yield stage
            for path in filter(Path.is_file, stage.rglob("*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            with postponed():
                _commit(stage, place, force)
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


def _commit(stage: Path, place: Path, force: bool) -> None:
    if not place.exists():
        stage.rename(place)
        return
    old, replaced = place / stage.with_suffix(".old").name, _contents(place)
    if replaced and not force:
        raise OSError(errno.EEXIST, _EXISTS, str(stage))

    # A folder without its config does not load, so that goes first and comes last.
    def is_config(path: Path) -> bool:
        return path.name == "config.json"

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
