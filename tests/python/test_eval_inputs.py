"""The text that `eval` scores, and the float model that it compares with."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.processors import TemplateProcessing

from foothill.checkpoint.files.corpus import Corpus
from foothill.nn.calibrate.windows import first_tokens
from tiny_diffusion import save_wan_pipeline
from tiny_models import (
    TEXT,
    W8A8,
    assert_one_line,
    copy_of,
    edit_json,
    rewrite,
    save_llama,
)

SCHEME = "--scheme", W8A8
PARTS = ['She said "é"\n\tand left.', "", TEXT]


def letters_of(path, count=10**6):
    return "".join(Corpus(path).first_tokens(list, count))


@pytest.mark.parametrize("name", ["a.jsonl", "a.JSON", "a.ndjson"])
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n")])
def test_json_lines_give_their_texts(name, encoding, end, tmp_path):
    lines = (json.dumps({"id": 1, "text": part}) + end for part in PARTS)
    (tmp_path / name).write_bytes("".join(lines).encode(encoding))
    assert letters_of(tmp_path / name) == f"{PARTS[0]}\n\n{TEXT}"


@given(st.lists(st.text('ab"\\[]{},\n é', min_size=1).map(lambda text: text * 700), max_size=6))
def test_an_array_gives_what_json_reads(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("array") / "a.json"
    items = [text if n % 2 else {"of": [{}], "text": text} for n, text in enumerate(texts)]
    path.write_text("\n " + json.dumps(items, indent=len(texts) % 2 or None), "utf-8-sig")
    assert letters_of(path) == "\n\n".join(texts)


def test_only_the_start_of_an_array_is_read(tmp_path):
    (tmp_path / "a.json").write_bytes(b"[" + b'"word",' * 50_000 + b"\xff")
    assert letters_of(tmp_path / "a.json", 10) == "word\n\nword"


TURNS = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}]
SPEAKERS = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]
IN_PARTS = [each | {"content": [{"type": "text", "text": each["content"]}]} for each in TURNS]
CHAT = "^<user>Why?<assistant>So."


@pytest.mark.parametrize(
    ("record", "has_template", "text"),
    [
        ({"prompt": "Why?", "messages": TURNS}, True, CHAT * 2),
        ({"messages": IN_PARTS}, True, CHAT * 2),
        ({"conversations": SPEAKERS}, True, CHAT * 2),
        ({"prompt": TURNS[:1], "completion": TURNS[1:]}, True, CHAT * 2),
        ({"instruction": "Why?", "input": "", "output": "So."}, True, CHAT * 2),
        ({"instruction": "a", "input": "b", "output": "c"}, False, "^a\n\nb\n\nc\n\na\n\nb\n\nc"),
        ({"prompt": "a", "completion": " b"}, True, "^a b\n\na b"),
        ({"id": 0, "inputs_pretokenized": "a"}, True, "^a\n\na"),
    ],
)
def test_each_form_of_record(record, has_template, text, llama, tmp_path):
    """The tokenizer starts a text with ^, and so does the template."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    start = "^", tokenizer.convert_tokens_to_ids("^")
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("^ $A", special_tokens=[start])
    if has_template:
        tokenizer.chat_template = (
            "^{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
        )
    (tmp_path / "a.json").write_text(json.dumps([record] * 2))
    config = transformers.AutoConfig.from_pretrained(llama)
    tokens = first_tokens(Corpus(tmp_path / "a.json"), tokenizer, config, 100)
    assert "".join(tokenizer.convert_ids_to_tokens(tokens)) == text


def test_a_template_s_refusal_names_the_record(llama, tmp_path, cli):
    folder = copy_of(llama, tmp_path)
    (folder / "chat_template.jinja").write_text("{{ raise_exception('roles must alternate') }}")
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": TURNS}))
    result = cli("eval", folder, *SCHEME, "--text", tmp_path / "a.jsonl")
    assert_one_line(result, "line 1 does not fit", "roles must alternate")


@pytest.mark.parametrize(
    ("name", "content", "fragment"),
    [
        ("a.csv", "text\nhello", "is a CSV file"),
        ("a.jsonl.gz", "", "is a GZ file"),
        ("a.jsonl", '[\n{"text": "a"}]', "line 1 is not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"id": 1, "body": "b"}', "line 2 has id, body, and no"),
        ("a.json", '["a", 7]', "item 2 is 7"),
        ("a.json", '["a", {"text": "b', "ends within item 2"),
        ("a.json", '["a" "b"]', "item 1 is not valid JSON"),
        ("a.json", '["a"]\n["b"]', "no single JSON array"),
        ("a.jsonl", '{"prompt": "a", "completion": 3}', "line 1 has 3 as its completion"),
        ("a.jsonl", '{"messages": [{"speaker": "a"}]}', "a message with speaker"),
        ("a.jsonl", '[{"role": "user", "content": [{"type": "image"}]}]', "only text"),
        ("a.jsonl", '[{"role": "user", "content": "a"}]', "the model has no chat template"),
        ("a.jsonl", '{"text": "\\ud800"}', "not valid"),
    ],
)
def test_other_formats_are_refused(name, content, fragment, llama, tmp_path, cli):
    (tmp_path / name).write_text(content)
    assert_one_line(cli("eval", llama, *SCHEME, "--text", tmp_path / name), name, fragment)


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(name, encoding, tmp_path):
    (tmp_path / name).write_text('{"text": "a"}' + "é" * (encoding == "cp1252"), encoding)
    with pytest.raises(ValueError, match="save it as UTF-8"):
        letters_of(tmp_path / name)


@pytest.mark.parametrize("word", ["a ", "longer" * 40 + " "])
def test_only_the_start_is_read_and_tokenized(word, tmp_path):
    (tmp_path / "text").write_bytes(word.encode() * 50_000 + b"\xff")
    lengths = []

    def tokenize(text):
        lengths.append(len(text))
        return text.split()

    assert Corpus(tmp_path / "text").first_tokens(tokenize, 1000) == [word.strip()] * 1000
    assert sum(lengths) < 6000 * len(word)


def test_an_overflow_is_an_error_that_says_where(llama, tmp_path, text, cli):
    folder, name = copy_of(llama, tmp_path), "model.layers.1.post_attention_layernorm.weight"
    rewrite(folder, lambda state: state | {name: state[name] * 3000})
    result = cli("eval", folder, *text, *SCHEME, "--dtype", "float16")
    assert_one_line(result, "float model predicts NaN", "layers.1.mlp.down_proj", "--dtype float32")


def test_generation_settings_do_not_matter(llama, tmp_path, text, cli):
    folder, settings = copy_of(llama, tmp_path), {"stop_strings": ["x"], "max_time": 1e-9}
    edit_json(folder / "generation_config.json", lambda content: content | settings)
    assert cli("eval", folder, *text, *SCHEME)[0] == 0


def test_a_source_that_changed_is_not_compared_with(tmp_path, text, report):
    def evaluate(*options):
        facts = report("eval", tmp_path / "out", *text, *options)
        return len(facts["results"]), " ".join(facts["notes"])

    source = save_llama(tmp_path / "float", shard_size="200KB")
    report("quantize", source, tmp_path / "out", *SCHEME, "--shard-size", "200KB")
    save_llama(source)
    assert evaluate() == (2, "")
    rewrite(source, lambda state: state["model.norm.weight"][5:6].add_(1))
    count, note = evaluate()
    assert count == 1 and "has changed since it was quantized" in note
    count, note = evaluate("--reference", source)
    assert count == 2 and "is not the model that was quantized" in note


class Hub(BaseHTTPRequestHandler):
    """Serves the server's `commits` as the model o/m. The last is main."""

    def answer(self):
        parts = unquote(urlparse(self.path).path).strip("/").split("/")
        is_api, commits = parts[0] == "api", self.server.commits
        _, name, kind, revision, *file = [*parts[2 * is_api :], "revision", "main"][
            : max(len(parts) - 2 * is_api, 4)
        ]
        commit = list(commits)[-1] if revision == "main" else revision
        if name != "m" or commit not in commits:
            code = {"gated": "GatedRepo", "m": "RevisionNotFound"}.get(name, "RepoNotFound")
            return self.send(403 if name == "gated" else 404, b"", {"X-Error-Code": code})
        paths = filter(Path.is_file, commits[commit].rglob("*"))
        files = {str(path.relative_to(commits[commit])): path.read_bytes() for path in paths}
        file = ["/".join(file)]
        digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if not is_api:
            if self.server.gives_parts and (span := self.headers.get("Range")):
                if self.server.failures:
                    return self.send(self.server.failures.pop(), b"", {})
                first, last = map(int, span.removeprefix("bytes=").split("-"))
                return self.send(206, files[file[0]][first : last + 1], {})
            self.server.fetched.add(file[0])
            return self.send(
                200, files[file[0]], {"X-Repo-Commit": commit, "ETag": digests[file[0]]}
            )
        tree = [
            {"type": "file", "path": n, "size": len(files[n]), "oid": digests[n]} for n in files
        ]
        info = {"id": "o/m", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return self.send(200, json.dumps(tree if kind == "tree" else info).encode(), {})

    def send(self, status, body, headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD = answer  # noqa: N815

    def log_message(self, *_):
        pass


def test_the_hub(tmp_path, text):
    old, new = "a" * 40, "b" * 40
    first = save_llama(tmp_path / "first", shard_size="400KB")
    (first / "consolidated.safetensors").write_text("never read")
    script = """if True:
        import contextlib, io, json, sys, time
        time.sleep = lambda _: None  # Between retries.
        from foothill.cli import main
        for line in sys.stdin:
            with contextlib.redirect_stdout(io.StringIO()) as out:
                main([*json.loads(line), "--json"])
            print(json.dumps(json.loads(out.getvalue())), flush=True)
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.commits, hub.fetched, hub.gives_parts = {old: first}, set(), True
        hub.failures = []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        # The client reads these once, as it is imported.
        address = f"http://127.0.0.1:{hub.server_port}"
        settings = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        others = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        with subprocess.Popen(
            [sys.executable, "-c", script],
            env=others | settings | {"HF_HUB_DISABLE_TELEMETRY": "1"},
            cwd=tmp_path,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as client:

            def run(*words):
                print(json.dumps(list(map(str, words))), file=client.stdin, flush=True)
                return json.loads(client.stdout.readline())

            assert run("quantize", "o/m", "out", *SCHEME)["layers"] == 14
            assert "consolidated.safetensors" not in hub.fetched
            hub.commits[new] = save_llama(tmp_path / "second", num_hidden_layers=1)
            facts = run("eval", "out", *text)
            assert facts["notes"] == [] and facts["results"][1]["top1_agreement"] > 0.8
            hub.commits = {"9" * 40: save_wan_pipeline(tmp_path / "wan")} | hub.commits
            assert run("check", f"o/m@{'9' * 40}", "--soc", "a2")["ok"]
            assert not any(name.startswith("vae/") for name in hub.fetched)
            run("quantize", f"o/m@{'9' * 40}", "video", *SCHEME)
            assert run("eval", "video", "--steps", 2, "--size", 32)["results"][1]["psnr"] > 40
            assert run("quantize", "o/m", "newer", *SCHEME)["layers"] == 7
            assert run("quantize", f"o/m@{old}", "older", *SCHEME)["layers"] == 14
            for hub.gives_parts, name, commit in (True, "newer", "c"), (False, "older", "d"):
                hub.commits[commit * 40], hub.fetched = tmp_path / name, set()
                assert run("check", "o/m", "--soc", "a2")["ok"] and run("inspect", "o/m")["bytes"]
                assert ("quant_model_weights.safetensors" in hub.fetched) != hub.gives_parts
            hub.commits["e" * 40], hub.fetched, hub.gives_parts = tmp_path / "out", set(), True
            hub.failures = [429, 503]
            assert run("inspect", "o/m")["bytes"] and not hub.failures
            hub.failures = [503] * 99
            assert "the hub did not give it" in run("inspect", "o/m")["error"]
            assert "quant_model_weights.safetensors" not in hub.fetched
            assert "has no revision v9" in run("inspect", "o/m@v9")["error"]
            assert "hf auth login" in run("inspect", "o/gated")["error"]
            assert "neither a folder nor a model" in run("inspect", "o/typo")["error"]
        hub.shutdown()
