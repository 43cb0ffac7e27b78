"""The records in which people keep texts and chats."""

from typing import Any, NamedTuple

from foothill.checkpoint.files import limits

FORMS = (
    "a record is a string, or has text, inputs_pretokenized, messages, conversations, "
    "instruction or prompt"
)
_SPEAKERS = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "observation": "tool"}

Message = dict[str, Any]


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None = None
    plain: str | None = None
    """What stands for it if the model has no chat template."""


class RecordError(ValueError):
    """What follows the record's place in a message."""


def content_of(record: Any) -> str | Chat:
    match record:
        case str(text) | {"text": str(text)} | {"inputs_pretokenized": str(text)}:
            return text
        case list(turns):
            return _chat(turns, {})
        case {"messages": list(turns)} | {"conversations": list(turns)}:
            return _chat(turns, record)
        case {"instruction": str(instruction)}:
            return _instruction(instruction, record)
        case {"prompt": list(turns)} if isinstance(record.get("completion", []), list):
            return _chat(turns + record.get("completion", []), record)
        case {"prompt": str(prompt)}:
            return prompt + _string_in(record, "completion", "response")
        case dict():
            raise RecordError(
                f"has {_keys_of(record)}, and no text or chat under a known key; {FORMS}"
            )
    raise RecordError(f"is {_shown(record)}; {FORMS}")


def _instruction(instruction: str, record: dict[str, Any]) -> Chat:
    question = "\n\n".join(filter(None, [instruction, _string_in(record, "input", "context")]))
    turns = {
        "system": _string_in(record, "system"),
        "user": question,
        "assistant": _string_in(record, "output", "response"),
    }
    messages = [{"role": role, "content": text} for role, text in turns.items() if text]
    return Chat(messages, plain="\n\n".join(filter(None, turns.values())))


def _chat(turns: list[Any], record: dict[str, Any]) -> Chat:
    messages = list(map(_message, turns))
    if system := _string_in(record, "system"):
        messages.insert(0, {"role": "system", "content": system})
    tools = record.get("tools")
    return Chat(messages, tools if isinstance(tools, list) else None)


def _message(turn: Any) -> Message:
    match turn:
        case {"from": str(speaker), "value": str(text)}:
            return {"role": _SPEAKERS.get(speaker, speaker), "content": text}
        case {"role": str(), "content": list(parts)}:
            return {**turn, "content": "".join(map(_text_of_part, parts))}
        case {"role": str(), "content": str()} | {"role": str(), "tool_calls": list()}:
            return {**turn, "content": turn.get("content") or ""}
    found = f"with {_keys_of(turn)}" if isinstance(turn, dict) else _shown(turn)
    raise RecordError(
        f"has a message {found}; one has strings as role and content, or from and value"
    )


def _text_of_part(part: Any) -> str:
    match part:
        case {"text": str(text)}:
            return text
    raise RecordError(f"has {_shown(part)} in a message; only text is implemented")


def _string_in(record: dict[str, Any], *keys: str) -> str:
    for key in keys:
        if isinstance(value := record.get(key), str):
            return value
        if value is not None:
            raise RecordError(f"has {_shown(value)} as its {key}; it must be a string")
    return ""


def _keys_of(record: dict[str, Any]) -> str:
    return ", ".join(record)[: limits.NAME_LENGTH] or "no key"


def _shown(value: Any) -> str:
    return repr(value)[:80]
