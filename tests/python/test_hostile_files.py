"""Files past a limit or against their format, names that are not tame, and a seeded fuzzer."""

import json
import os
import random
import subprocess
import sys

import pytest
import safetensors

from foothill.checkpoint import Checkpoint, CheckpointError
from foothill.checkpoint.files import limits
from foothill.checkpoint.files.safetensors_file import read_header
from foothill.cli import plot
from tiny_models import (
    DESCRIPTION,
    SCHEMES,
    W8A8,
    assert_one_line,
    copy_of,
    edit_header,
    edit_json,
    weights_file,
)

NORM = "model.norm.weight"
ROUNDS = int(os.environ.get("FOOTHILL_FUZZ_ROUNDS", 300))


def empty(shape=(0,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [0, 0]}


def in_header(change):
    return lambda folder: edit_header(weights_file(folder), change)


def with_entry(name, fields):
    return in_header(lambda header: header.update({name: fields}))


def in_config(**changes):
    return lambda folder: edit_json(folder / "config.json", lambda config: config | changes)


def sparse(name, size, lead=b""):
    def write(folder):
        (folder / name).write_bytes(lead)
        os.truncate(folder / name, size)

    return write


def as_pipe(folder):
    (folder / "config.json").unlink()
    os.mkfifo(folder / "config.json")


def many_shards(folder):
    listed = {str(number): f"{number}.safetensors" for number in range(limits.FILES + 1)}
    weights_file(folder).unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": listed}))


def lists(count):
    return '{"a":[' + "[]," * count + "[]]}"


PAST_A_LIMIT = [
    ("config.json", "bytes; the limit", sparse("config.json", 1 << 40)),
    ("config.json", "not a plain file", as_pipe),
    ("config.json", "lists and", lambda f: (f / "config.json").write_text(lists(3_000_000))),
    ("config.json", "more memory", lambda f: (f / "config.json").write_text(lists(1_900_000))),
    ("config.json", "deeper than", lambda f: (f / "config.json").write_text("[" * 10**6)),
    ("config.json", "num_hidden_layers", in_config(num_hidden_layers=10**9)),
    ("config.json", "num_local_experts", in_config(text_config={"num_local_experts": 10**9})),
    ("config.json", "num_labels", in_config(num_labels=10**9)),
    ("index.json", "shards; the limit", many_shards),
    ("model.safetensors", "of header", sparse("model.safetensors", 1 << 40, b"\0\0\0\0\1\0\0\0")),
    ("model.safetensors", "lists and", in_header(lambda _: lists(3_000_000))),
    ("model.safetensors", "letters in", with_entry("a" * 10**6, empty())),
    ("model.safetensors", "axes in a", with_entry("a", empty([1 << 60] * 10**5))),
    ("model.safetensors", "shape of a", with_entry("a", empty([0, 1 << 62, 1 << 62]))),
]


def test_past_a_limit_under_caps_on_memory_and_time(llama, tmp_path):
    folders = [copy_of(llama, tmp_path / str(number)) for number in range(len(PAST_A_LIMIT))]
    for folder, (*_, spoil) in zip(folders, PAST_A_LIMIT, strict=True):
        spoil(folder)
    script = """if True:
        import resource, sys
        from foothill.cli import main
        room = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 10**8
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        print({main(["inspect", folder]) for folder in sys.argv[1:]})
    """
    command = [sys.executable, "-c", script, *folders]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.stdout == "{2}\n", result.stderr
    for line, (file, cause, _) in zip(result.stderr.splitlines(), PAST_A_LIMIT, strict=True):
        assert f"{file}: " in line and cause in line


@pytest.mark.parametrize(
    ("changes", "fragment"),
    [
        ({"num_hidden_layers": 1000}, "describes over"),
        ({"model_type": "openai-gpt", "max_position_embeddings": 1 << 17}, "position tables"),
    ],
)
def test_a_config_cannot_ask_for_a_huge_model(changes, fragment, llama, tmp_path, cli):
    folder = copy_of(llama, tmp_path)
    in_config(**changes)(folder)
    result = cli("quantize", folder, tmp_path / "out", "--scheme", W8A8)
    assert_one_line(result, "config.json: ", fragment)


def appended(folder):
    with weights_file(folder).open("ab") as file:
        file.write(b"\r\n")


def moved_back(header):
    header[NORM]["data_offsets"] = [each - 2 for each in header[NORM]["data_offsets"]]


def twice(header):
    return f'{{"a": {json.dumps(empty())}, {json.dumps(header | {"a": empty()})[1:]}'


@pytest.mark.parametrize(
    ("spoil", "fragment"),
    [
        (appended, "its header gives"),
        (in_header(moved_back), f"{NORM} overlaps"),
        (in_header(lambda header: header.pop("model.embed_tokens.weight")), "follows a gap"),
        (in_header(twice), "it has a twice"),
        (with_entry("a\ud800", empty()), "surrogates"),
        (with_entry("__metadata__", {"a": 1}), "names to strings"),
        (with_entry("a", empty([True])), "a needs a dtype"),
        (with_entry("a", empty(dtype="F31")), "which safetensors lacks"),
        (with_entry("a", empty([1], "F4")), "no whole number of bytes"),
    ],
)
def test_the_format_s_own_rules(spoil, fragment, llama, tmp_path, cli):
    folder = copy_of(llama, tmp_path)
    spoil(folder)
    assert_one_line(cli("inspect", folder), "model.safetensors: ", fragment)


@pytest.mark.parametrize(("dtype", "count"), [("F4", 512), ("C64", 32), ("F8_E4M3FNUZ", 256)])
def test_types_that_are_only_listed(dtype, count, llama, tmp_path, cli, report):
    folder = copy_of(llama, tmp_path)
    in_header(lambda header: header[NORM].update(dtype=dtype, shape=[count]))(folder)
    (listed,) = (each for each in report("inspect", folder)["tensors"] if each["name"] == NORM)
    assert (listed["dtype"], listed["bytes"]) == (dtype, 256)
    assert_one_line(cli("quantize", folder, tmp_path / "out", "--scheme", W8A8), NORM, dtype)


WILD = "a\x1b[2J\r\n\x9b\u202e$\\bad$é"
SHOWN = r"a\x1b[2J\r\n\x9b\u202e$\bad$é"


def test_names_stay_text(quantized, tmp_path, cli, report):
    folder = copy_of(quantized[W8A8], tmp_path / WILD)
    with_entry(WILD, empty())(folder)
    edit_json(folder / DESCRIPTION, lambda content: content | {WILD: WILD, f"b{WILD}": 1})
    for words in ["inspect"], ["check", "--soc=a2"]:
        output = "".join(cli(*words, folder)[1:])
        assert SHOWN in output and output.replace("\n", "").isprintable()
    assert WILD in [each["name"] for each in report("inspect", folder)["tensors"]]
    command = [sys.executable, "-m", "foothill", "inspect", folder]
    result = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, stdout=-1)
    assert result.returncode == 0 and rb"$\xe9" in result.stdout

    plot.draw({W8A8: {f"h.0._{WILD}": 0.1}}, tmp_path / "plot.svg")
    assert f"<!-- _{SHOWN} -->" in (tmp_path / "plot.svg").read_text()


ODD_VALUES = [None, True, 0, -1, 1, 8, 4.0, 0.5, 1 << 70, 1e308, "", "a.b", "\0", "FLOAT", "U8"]
ODD_VALUES += [[], [0], [[]], [1, 1, 1], {}, {"a": None}, {"weights": 1}, "W8A8_DYNAMIC", "../x"]


def mutate(content, chance):
    """Changes one place, at any depth."""
    while True:
        key = chance.choice(list(content) if isinstance(content, dict) else range(len(content)))
        if isinstance(content, dict) and "quantization_config" in content and chance.random() < 0.6:
            key = "quantization_config"
        if not (content[key] and isinstance(content[key], dict | list) and chance.random() < 0.85):
            break
        content = content[key]
    action = chance.randrange(5)
    if action == 0:
        del content[key]
    elif action == 1 and isinstance(content, dict):
        content[key[: chance.randrange(len(key) + 1)] + chance.choice(["", ".weight"])] = (
            content.pop(key)
        )
    elif action == 2 and isinstance(content[key], list):
        content[key].reverse()
    else:
        content[key] = json.loads(json.dumps(chance.choice(ODD_VALUES)))


def spoil_at_random(path, chance):
    if chance.random() < 0.2:
        raw = bytearray(path.read_bytes())
        place = chance.randrange(min(len(raw), 3000))
        raw[place : place + chance.randrange(3)] = chance.randbytes(chance.randrange(3))
        path.write_bytes(raw)
    else:
        edit = edit_json if path.suffix == ".json" else edit_header
        edit(path, lambda content: mutate(content, chance))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_fuzzed_files_open_or_are_refused_by_name(scheme, llama, tmp_path, cli, monkeypatch):
    assert cli("quantize", llama, tmp_path, "--scheme", scheme, "--shard-size", "200KB")[0] == 0
    monkeypatch.setitem(
        sys.modules, "foothill.nn.models.architecture", None
    )  # Only our own parsers.
    patterns = "config.json", "*description.json", "*index.json", "*01-of-*.safetensors"
    paths = [path for pattern in patterns for path in tmp_path.glob(pattern)]
    chance, statuses = random.Random(scheme), set()
    for _ in range(ROUNDS):
        path = chance.choice(paths)
        clean = path.read_bytes()
        spoil_at_random(path, chance)
        status, _, errors = cli("check", tmp_path, "--soc", "950", "--tp", chance.choice([1, 2]))
        assert status != 2 or errors.startswith(f"foothill: {tmp_path}"), errors
        statuses.add(status)
        try:
            for layer in list(Checkpoint(tmp_path).layers.values())[:3]:
                layer.read()
            read_header(paths[-1])
        except CheckpointError:
            pass
        else:  # Nothing opens here that the format's own library refuses.
            safetensors.safe_open(paths[-1], "np")
        path.write_bytes(clean)
    assert statuses >= {0, 2}
