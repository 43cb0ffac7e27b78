"""A user's files survive: those that are read, and an output that is not replaced whole."""

import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from foothill.checkpoint import Checkpoint
from foothill.checkpoint.output.staging import staged
from tiny_models import (
    DESCRIPTION,
    W4A16,
    W8A8,
    assert_one_line,
    copy_of,
    edit_header,
    weights_file,
)

SCHEME = "--scheme", W8A8
WRITTEN_FILES = "quant_model_weights.safetensors", DESCRIPTION, "config.json"


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def disk_with_room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.fixture
def earlier(llama, tmp_path, cli):
    """A checkpoint in another container, in shards, with copies that the next source lacks."""
    source, out = shutil.copytree(llama, tmp_path / "first"), tmp_path / "out"
    (source / "additional_chat_templates").mkdir()
    for name in "README.md", "merges.txt", "additional_chat_templates/a.jinja":
        (source / name).write_text("the first model's")
    assert cli("quantize", source, out, "--scheme", W4A16, "--shard-size", "100KB")[0] == 0
    shutil.rmtree(source)
    return out


def test_a_checkpoint_is_replaced_only_when_asked_and_only_by_a_whole_one(
    llama, quantized, earlier, tmp_path, cli, monkeypatch
):
    command, before = ("quantize", llama, earlier, *SCHEME), tree(tmp_path)
    assert_one_line(cli(*command), earlier, "--force")
    with disk_with_room_for(100_000):
        result = cli(*command, "--force")
    assert_one_line(result, f"{earlier}/quant_model_weights", "File too large")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGTERM))
        assert cli(*command, "--force")[0] == 130
    assert tree(tmp_path) == before

    assert cli(*command, "--force")[0] == 0
    assert sorted(os.listdir(earlier)) == sorted(os.listdir(quantized[W8A8]))


def test_force_spares_all_that_is_not_the_checkpoint_s(llama, earlier, cli):
    shutil.copytree(llama, earlier / "finetune")
    backup = shutil.copy(next(earlier.glob("*.safetensors")), earlier / "backup.safetensors")
    edited, notes = earlier / "README.md", earlier / "notes.txt"
    for path in edited, notes:
        path.write_text("mine")
    mine = tree(earlier / "finetune") | {
        each: each.read_bytes() for each in (backup, edited, notes)
    }
    assert cli("quantize", llama, earlier, *SCHEME, "--force")[0] == 0
    assert mine.items() <= tree(earlier).items() and not (earlier / "merges.txt").exists()


@pytest.mark.parametrize("out", [".", "copy", "copy/empty/.."])
def test_a_folder_without_a_checkpoint_is_refused_and_force_is_not_advised(
    out, llama, tmp_path, cli
):
    (copy_of(llama, tmp_path) / "empty").mkdir()
    before = tree(tmp_path)
    for force in [], ["--force"]:
        result = cli("quantize", llama, tmp_path / out, *SCHEME, *force)
        assert_one_line(result, "no checkpoint that Foothill wrote")
        assert "--force" not in result[2] and tree(tmp_path) == before


def test_a_file_of_the_user_s_is_not_overwritten(llama, earlier, cli):
    (earlier / "generation_config.json").write_text('{"temperature": 0.5}')
    before = tree(earlier)
    for force in [], ["--force"]:
        result = cli("quantize", llama, earlier, *SCHEME, *force)
        assert_one_line(result, "generation_config.json: is in the way")
        assert "--force" not in result[2] and tree(earlier) == before


def test_a_checkpoint_that_lists_no_copies_is_replaced(llama, earlier, tmp_path, cli):
    for path in earlier.glob("*.safetensors"):
        edit_header(path, lambda header: header["__metadata__"].pop("foothill_copies") and None)
    assert cli("quantize", llama, earlier, *SCHEME, "--force")[0] == 0
    assert weights_file(earlier) and (earlier / "README.md").exists()


@pytest.mark.parametrize("way", ["out/README.md", "alias/README.md", "out/hop"])
def test_force_spares_what_the_source_links_to(way, llama, earlier, tmp_path, cli):
    source = copy_of(llama, tmp_path)
    (tmp_path / "alias").symlink_to(earlier)
    (earlier / "hop").symlink_to("README.md")
    (source / "card.md").symlink_to(f"../{way}")
    before = tree(tmp_path)
    for name in earlier, tmp_path / "alias":
        result = cli("quantize", source, name, *SCHEME, "--force")
        assert_one_line(result, "README.md: is among the inputs")
    assert tree(tmp_path) == before


def test_force_removes_links_and_not_what_they_name(llama, earlier, tmp_path, cli):
    source = copy_of(llama, tmp_path)
    for name, link in ("config.json", Path.symlink_to), ("tokenizer.json", Path.hardlink_to):
        (earlier / name).unlink()
        link(earlier / name, source / name)
    before = tree(source)
    assert cli("quantize", source, earlier, *SCHEME, "--force")[0] == 0
    assert tree(source) == before and not any(path.is_symlink() for path in earlier.iterdir())


@pytest.mark.parametrize(
    ("private", "mode", "closed"),
    [
        ("notes.txt", 0o600, {"notes.txt": 0o600}),
        ("tokenizer.json", 0o640, {"tokenizer.json": 0o640}),
        ("model.safetensors", 0o600, {".": 0o700} | dict.fromkeys(WRITTEN_FILES, 0o600)),
        (".", 0o700, None),
    ],
)
def test_what_is_private_stays_so(private, mode, closed, llama, tmp_path, cli):
    source, out = copy_of(llama, tmp_path), tmp_path / "out"
    (source / "notes.txt").write_text("private")
    for path in source, *source.iterdir():
        path.chmod(0o755 if path.is_dir() else 0o644)
    (source / private).chmod(mode)
    umask = os.umask(0o022)
    try:
        assert cli("quantize", source, out, *SCHEME)[0] == 0
    finally:
        os.umask(umask)
    modes = {name: (out / name).stat().st_mode & 0o777 for name in (".", *os.listdir(out))}
    if closed is None:
        assert set(modes.values()) == {0o700, 0o600}
    else:
        assert modes == dict.fromkeys(modes, 0o644) | {".": 0o755} | closed


def test_the_output_stays_the_same_folder(llama, tmp_path, cli):
    out = tmp_path / "out"
    out.mkdir()
    out.chmod(0o2710)
    before = out.stat()
    assert cli("quantize", llama, out, *SCHEME)[0] == 0
    assert (out.stat().st_ino, out.stat().st_mode) == (before.st_ino, before.st_mode)


def test_a_failure_while_the_files_move_puts_them_back(llama, earlier, cli, monkeypatch):
    rename, before = Path.rename, tree(earlier)

    def fail_at_the_last(path, goal):
        if goal == earlier / "config.json" and path.parent.suffix == ".partial":
            raise OSError(5, "Input/output error", str(path))
        return rename(path, goal)

    monkeypatch.setattr(Path, "rename", fail_at_the_last)
    assert_one_line(cli("quantize", llama, earlier, *SCHEME, "--force"), "Input/output error")
    assert tree(earlier) == before


@pytest.mark.parametrize("name", ["HUP", "INT", "TERM"])
def test_a_signal_leaves_nothing(name, llama, tmp_path, cli, monkeypatch):
    number, remove = getattr(signal, f"SIG{name}"), shutil.rmtree

    def send(*_):
        assert callable(signal.getsignal(number))
        signal.raise_signal(number)

    monkeypatch.setattr(os, "fsync", send)
    monkeypatch.setattr(shutil, "rmtree", lambda *a, **k: (send(), remove(*a, **k)))
    previous = signal.signal(number, signal.SIG_DFL)
    try:
        assert cli("quantize", llama, tmp_path / "new/out", *SCHEME)[0] == 130
        assert signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, previous)
    assert not tree(tmp_path)


def test_a_signal_waits_for_the_files_to_move(llama, quantized, earlier, cli, monkeypatch):
    rename = Path.rename

    def signal_first(path, goal):
        if path.name == "README.md":
            signal.raise_signal(signal.SIGTERM)
        return rename(path, goal)

    monkeypatch.setattr(Path, "rename", signal_first)
    assert cli("quantize", llama, earlier, *SCHEME, "--force")[0] == 130
    assert sorted(os.listdir(earlier)) == sorted(os.listdir(quantized[W8A8]))


def test_what_a_killed_run_left_goes_and_a_live_run_s_stays(llama, tmp_path, cli):
    out = tmp_path / "out"
    out.mkdir()
    abandoned = [folder / ".out.0123abcd.partial" for folder in (tmp_path, out)]
    staging = staged(out, False, Checkpoint(llama), {})
    with pytest.raises(ValueError, match="an earlier checkpoint"), staging as live:
        for folder in abandoned:
            folder.mkdir()
        assert cli("quantize", llama, out, *SCHEME)[0] == 0
        assert live.exists() and not any(folder.exists() for folder in abandoned)
    assert not live.exists() and (out / "config.json").exists()


def test_mount_points_and_a_full_disk(llama, tmp_path):
    script = f"""
        import os, subprocess
        from foothill.cli import main
        def mount(*words):
            os.makedirs(words[-1], exist_ok=True)
            subprocess.run(["mount", *words], check=True)
        def quantize(out):
            return main(["quantize", "{copy_of(llama, tmp_path)}", out, "--force", *{SCHEME}])
        mount("-t", "tmpfs", "none", "roomy")
        assert quantize("roomy") == quantize("roomy") == 0
        mount("-t", "tmpfs", "-o", "size=200k", "none", "small")
        assert quantize("small") == quantize("small/new") == 2
        assert os.listdir("small") == []
        mount("--bind", "copy", "outer/deep/source")
        assert quantize("outer") == 2 and os.path.exists("copy/config.json")
    """
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "none", tmp_path]).returncode != 0:
        pytest.skip("needs a private mount")
    command = [*private, sys.executable, "-c", f"if True:{script}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("No space left on device") == 2
    assert "outer: has files, and no checkpoint" in result.stderr


@pytest.mark.parametrize("name", ["plot.svg", "plot.png", "plot.pdf"])
def test_a_plot_replaces_only_a_plot_and_keeps_its_permissions(name, llama, text, tmp_path, cli):
    plot = shutil.copy(text[1], tmp_path / name)
    command = "eval", llama, *text, *SCHEME, "--no-speed", "--plot", plot
    for force in [], ["--force"]:
        result = cli(*command, *force)
        assert_one_line(result, "is not marked as a plot")
        assert "--force" not in result[2] and plot.read_bytes() == text[1].read_bytes()
    plot.unlink()
    assert cli(*command)[0] == 0
    assert_one_line(cli(*command), "give --force")
    plot.chmod(0o600)
    assert cli(*command, "--force")[0] == 0 and plot.stat().st_mode & 0o777 == 0o600
