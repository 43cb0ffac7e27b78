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

from foothill.checkpoint.output import staged
from tiny_models import W8A8, assert_one_line, copy_of, weights_file

SCHEME = "--scheme", W8A8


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


def test_an_existing_folder_is_replaced_only_when_asked_and_only_by_a_whole_one(
    llama, tmp_path, cli, monkeypatch
):
    out = tmp_path / "out"
    out.mkdir()
    (out / "notes").write_text("mine")
    command = "quantize", llama, out, "--scheme", W8A8
    assert_one_line(cli(*command), out, "--force")
    with disk_with_room_for(100_000):
        result = cli(*command, "--force")
    assert_one_line(result, f"{out}/quant_model_weights", "File too large")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", lambda _: signal.raise_signal(signal.SIGTERM))
        assert cli(*command, "--force")[0] == 130
    assert sorted(tmp_path.rglob("*")) == [out, out / "notes"]

    assert cli(*command, "--force")[0] == 0
    assert list(tmp_path.iterdir()) == [out] and not (out / "notes").exists()


def link_the_file(source, out):
    weights = weights_file(source)
    weights.symlink_to(weights.rename(out / "blob"))


def link_through_a_link_in_it(source, out):
    weights = weights_file(source)
    (out / "deep").mkdir()
    (out / "deep/hop").symlink_to(weights.rename(source.parent / "blob"))
    weights.symlink_to("../out/deep/hop")


def link_the_templates(source, out):
    (out / "tool.jinja").write_text("mine")
    (source / "additional_chat_templates").symlink_to(out)


@pytest.mark.parametrize("link", [link_the_file, link_through_a_link_in_it, link_the_templates])
def test_force_spares_what_the_source_links_to(link, llama, tmp_path, cli):
    source, out = copy_of(llama, tmp_path), tmp_path / "out"
    out.mkdir()
    link(source, out)
    (tmp_path / "alias").symlink_to(out)
    before = tree(tmp_path)
    for name in out, tmp_path / "alias":
        assert_one_line(cli("quantize", source, name, *SCHEME, "--force"), "holds the source")
    assert tree(tmp_path) == before


def test_force_removes_links_and_not_what_they_name(llama, tmp_path, cli):
    source, out = copy_of(llama, tmp_path), tmp_path / "out"
    out.mkdir()
    (out / "folder").symlink_to(source)
    (out / "config.json").symlink_to(source / "config.json")
    (out / "tokenizer.json").hardlink_to(source / "tokenizer.json")
    before = tree(source)
    assert cli("quantize", source, out, *SCHEME, "--force")[0] == 0
    assert tree(source) == before and not any(path.is_symlink() for path in out.iterdir())


def test_the_output_stays_the_same_folder(llama, tmp_path, cli):
    out = tmp_path / "out"
    out.mkdir()
    out.chmod(0o2710)
    before = out.stat()
    assert cli("quantize", llama, out, *SCHEME)[0] == 0
    assert (out.stat().st_ino, out.stat().st_mode) == (before.st_ino, before.st_mode)


def test_a_failure_while_the_files_move_puts_them_back(llama, tmp_path, cli, monkeypatch):
    (tmp_path / "notes").write_text("mine")
    rename = Path.rename

    def fail_at_the_last(path, goal):
        if goal == tmp_path / "config.json":
            raise OSError(5, "Input/output error", str(path))
        return rename(path, goal)

    monkeypatch.setattr(Path, "rename", fail_at_the_last)
    assert_one_line(cli("quantize", llama, tmp_path, *SCHEME, "--force"), "Input/output error")
    assert tree(tmp_path) == {tmp_path / "notes": b"mine"}


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT", "USR1", "XCPU", "ALRM", "RTMIN"])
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


def test_a_signal_waits_for_the_files_to_move(llama, quantized, tmp_path, cli, monkeypatch):
    (tmp_path / "notes").write_text("mine")
    rename = Path.rename

    def signal_first(path, goal):
        if path.name == "notes":
            signal.raise_signal(signal.SIGTERM)
        return rename(path, goal)

    monkeypatch.setattr(Path, "rename", signal_first)
    assert cli("quantize", llama, tmp_path, *SCHEME, "--force")[0] == 130
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(quantized[W8A8]))


def test_what_a_killed_run_left_goes_and_a_live_run_s_stays(llama, tmp_path, cli):
    out = tmp_path / "out"
    out.mkdir()
    abandoned = [folder / ".out.0123abcd.partial" for folder in (tmp_path, out)]
    with pytest.raises(ValueError, match="already exists"), staged(out, force=False) as live:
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
        open("small/notes", "w").close()
        assert quantize("small") == quantize("small/new") == 2
        assert os.listdir("small") == ["notes"]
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
    assert "outer: holds the source" in result.stderr


def test_the_plot_spares_the_inputs_and_keeps_its_permissions(llama, text, tmp_path, cli):
    plot = tmp_path / "plot.svg"
    text[1].symlink_to(text[1].rename(plot))
    command = "eval", llama, *text, *SCHEME, "--plot", plot, "--force"
    assert_one_line(cli(*command), "among the command's inputs")
    text[1].unlink()
    shutil.copy(plot, text[1])
    plot.chmod(0o600)
    assert cli(*command)[0] == 0
    assert plot.stat().st_mode & 0o777 == 0o600 and "<svg" in plot.read_text()
