"""Where a model's files are: in a folder, or on the Hugging Face hub."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from foothill.checkpoint.files.text import CheckpointError, PathLike, first_line, read_range

_PARTIAL_CONTENT = 206
_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w./-]*))?")
# Never pickles. The weights are fetched once it is known which are read.
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.model.v?", "*.jinja", "*.tiktoken", "*.py"]
_SMALL_FILES += ["*.md", "*.yaml", "LICEN[CS]E*", "NOTICE*"]
# Of the folders inside, only that of the chat templates is read.
_NESTED = [f"*/{each}" for each in (*_SMALL_FILES, "*.safetensors") if each != "*.jinja"]


@dataclass(frozen=True)
class RemoteFile:
    """One on the hub, of which only the bytes that are read are fetched."""

    hub_name: str
    path: Path
    """Where the hub's cache would put it."""
    size: int

    def read(self, start: int, count: int) -> bytes:
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

        count = min(count, self.size - start)
        if count > 0 and not self.path.exists():
            url = hf_hub_url(self.hub_name, self.path.name, revision=self.path.parent.name)
            span = {"Range": f"bytes={start}-{start + count - 1}", "Accept-Encoding": "identity"}
            # HfFileSystem would take a mirror's whole file for the range, and hold it in memory.
            with (
                _asking_the_hub(f"{self.hub_name}/{self.path.name}"),
                http_stream_backoff(
                    "GET", url, headers=build_hf_headers() | span, timeout=60
                ) as answer,
            ):
                hf_raise_for_status(answer)
                if answer.status_code == _PARTIAL_CONTENT:
                    return bytes(answer.read())
            _download(self.hub_name, self.path.parent.name, [glob.escape(self.path.name)])
        return read_range(self.path, start, count) if count > 0 else b""


@contextmanager
def _asking_the_hub(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Of whichever HTTP library the client uses.
        raise CheckpointError(subject, f"the hub did not give it ({first_line(error)})") from error


@dataclass(frozen=True)
class Location:
    folder: Path
    hub_name: str | None = None
    remote: dict[str, RemoteFile] = field(default_factory=dict)
    """The weights that are left on the hub."""
    pipeline: "Location | None" = None
    """The one that it is a component of."""

    @property
    def commit(self) -> str | None:
        """The hub's cache names a folder after it."""
        return self.folder.name if self.hub_name else None

    def fetch(self, patterns: list[str]) -> None:
        if self.hub_name and not self.remote:
            # The client complains if nothing matches.
            _download(self.hub_name, self.commit, [*patterns, "config.json"])

    def fetch_folder(self, name: str) -> None:
        if self.hub_name:
            patterns = [f"{name}/{each}" for each in (*_SMALL_FILES, "*.safetensors")]
            _download(self.hub_name, self.commit, patterns, ignored=())

    def files(self, pattern: str) -> list[Path]:
        elsewhere = (each.path for name, each in self.remote.items() if fnmatchcase(name, pattern))
        return sorted({*self.folder.glob(pattern), *elsewhere})

    def has(self, name: str) -> bool:
        return name in self.remote or (self.folder / name).exists()


def locate(model: PathLike, headers_only: bool = False) -> Location:
    path = Path(model).expanduser()
    if path.is_dir():
        return Location(path)
    if path.exists():
        raise CheckpointError(path, "is a file; give the model's folder")
    match = _HUB_NAME.fullmatch(model) if isinstance(model, str) else None
    if match is None:
        raise CheckpointError(path, "no such folder")
    folder = _download(match["name"], match["revision"], _SMALL_FILES)
    return Location(
        folder, match["name"], _weights_on_hub(match["name"], folder) if headers_only else {}
    )


def _weights_on_hub(name: str, folder: Path) -> dict[str, RemoteFile]:
    from huggingface_hub import HfApi

    try:
        with _asking_the_hub(name):
            listing: list[Any] = list(HfApi().list_repo_tree(name, revision=folder.name))
    except CheckpointError:
        if any(folder.glob("*.safetensors")):  # Offline, the cache still has them.
            return {}
        raise
    return {
        each.path: RemoteFile(name, folder / each.path, each.size)
        for each in listing
        if re.fullmatch(r"[^/]+\.safetensors", each.path) and hasattr(each, "size")
    }


def _download(
    name: str, revision: str | None, patterns: list[str], ignored: Sequence[str] = _NESTED
) -> Path:
    from huggingface_hub import errors, snapshot_download

    shown = f"{name}@{revision}" if revision else name
    try:
        folder = snapshot_download(
            name, revision=revision, allow_patterns=patterns, ignore_patterns=list(ignored)
        )
    except Exception as error:  # The hub's client raises those of its HTTP library too.
        causes = error, error.__cause__
        if any(isinstance(each, errors.GatedRepoError) for each in causes):
            cause = "is gated; accept its terms on the hub, then log in with `hf auth login`"
        elif any(isinstance(each, errors.RevisionNotFoundError) for each in causes):
            cause = f"has no revision {revision} on the hub"
        elif isinstance(error, OSError) and error.errno is not None and error.filename:
            raise
        else:
            cause = f"is neither a folder nor a model that the hub gives ({first_line(error)})"
        raise CheckpointError(shown, cause) from error
    return Path(folder)
