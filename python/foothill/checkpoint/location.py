"""Where a model's files are: in a folder, or on the Hugging Face hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from foothill.checkpoint.files import CheckpointError, PathLike, first_line

_HUB_NAME = re.compile(r"(?P<name>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w./-]*))?")
# Never pickles. The weights are fetched once it is known which are read.
_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.model.v?", "*.jinja", "*.tiktoken", "*.py"]
# Of the folders inside, only that of the chat templates is read.
_NESTED = [f"*/{each}" for each in (*_SMALL_FILES, "*.safetensors") if each != "*.jinja"]


@dataclass(frozen=True)
class Location:
    folder: Path
    hub_name: str | None = None

    @property
    def commit(self) -> str | None:
        """The hub's cache names a folder after it."""
        return self.folder.name if self.hub_name else None

    def fetch(self, patterns: list[str]) -> None:
        if self.hub_name:
            # The client complains if nothing matches.
            _download(self.hub_name, self.commit, [*patterns, "config.json"])


def locate(model: PathLike) -> Location:
    path = Path(model).expanduser()
    if path.is_dir():
        return Location(path)
    if path.exists():
        raise CheckpointError(path, "is a file; give the model's folder")
    match = _HUB_NAME.fullmatch(model) if isinstance(model, str) else None
    if match is None:
        raise CheckpointError(path, "no such folder")
    return Location(_download(match["name"], match["revision"], _SMALL_FILES), match["name"])


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download

    shown = f"{name}@{revision}" if revision else name
    try:
        folder = snapshot_download(
            name, revision=revision, allow_patterns=patterns, ignore_patterns=_NESTED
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
