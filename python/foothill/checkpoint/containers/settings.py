"""A config's quantization_config, with messages that name the key."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foothill.checkpoint.files import limits
from foothill.checkpoint.files.text import CheckpointError, require_at_most

KEY = "quantization_config"
NOT_IMPLEMENTED = ", which changes the result and is not implemented"

_KINDS = {
    dict: "an object",
    list: "a list",
    str: "a string",
    int: "a whole number",
    bool: "true or false",
}


@dataclass(frozen=True)
class Section:
    path: Path
    name: str
    content: dict[str, Any]

    def get(self, key: str, kind: type, required: bool = False) -> Any:
        value = self.content.get(key)
        if kind is int and type(value) is float and value.is_integer():
            value = int(value)
        if type(value) is not kind and (required or value is not None):
            shown = repr(value)[: limits.NAME_LENGTH]
            raise self.error(key, f"is {shown}; it must be {_KINDS[kind]}")
        return value

    def names(self, key: str) -> list[str]:
        names: list[str] = self.get(key, list) or []
        if not all(type(each) is str for each in names):
            raise self.error(key, "must be a list of strings")
        return names

    def group_size(self) -> int:
        """0 for a scale for each channel."""
        size: int = max(self.get("group_size", int) or 0, 0)
        require_at_most(self.path, size, "values in a group", limits.GROUP_SIZE)
        return size

    def section(self, key: str, required: bool = False) -> "Section":
        return Section(self.path, f"{self.name}{key}.", self.get(key, dict, required) or {})

    def error(self, key: str, cause: str) -> CheckpointError:
        return CheckpointError(self.path, f"{self.name}{key} {cause}")

    def lacking(self, *keys: str) -> list[CheckpointError]:
        return [
            self.error(key, f"is set{NOT_IMPLEMENTED}") for key in keys if self.content.get(key)
        ]


def settings_in(folder: Path, config: dict[str, Any]) -> Section:
    """A model that also sees may keep them with its language part's."""
    whole = Section(folder / "config.json", "", config)
    is_inner = not config.get(KEY) and isinstance(config.get("text_config"), dict)
    return (whole.section("text_config") if is_inner else whole).section(KEY)


def without_settings(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: without_settings(value) if key == "text_config" and isinstance(value, dict) else value
        for key, value in config.items()
        if key != KEY
    }
