import json
import os

import pytest
from hypothesis import settings

import foothill

os.environ["TRANSFORMERS_VERBOSITY"] = "error"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def default_settings():
    yield
    foothill.set_soc(None)
    foothill.set_isa(None)
    foothill.set_num_threads(None)
    foothill.set_check(False)
    foothill.set_log(False)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The folder of a tiny float model."""
    from tiny_models import save_llama

    return save_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def mixture(tmp_path_factory):
    from tiny_models import save_mixture

    return save_mixture(tmp_path_factory.mktemp("mixture"))


@pytest.fixture(scope="session")
def calibration(tmp_path_factory):
    """The options of the shortest calibration."""
    from pydoc_data.topics import topics

    path = tmp_path_factory.mktemp("calibration") / "text.txt"
    path.write_text(topics["types"].encode("ascii", "ignore").decode()[:2100])
    return ["--calibration", path, "--calibration-tokens", 2048]


@pytest.fixture(scope="session")
def quantized(llama, tmp_path_factory):
    """That model's folder in each scheme. Tests must not change them."""
    from foothill.cli import main
    from tiny_models import SCHEMES

    folders = {scheme: tmp_path_factory.mktemp(scheme) for scheme in SCHEMES}
    for scheme, folder in folders.items():
        assert main(["quantize", str(llama), str(folder), "--scheme", scheme]) == 0
    return folders


@pytest.fixture
def cli(capsys):
    """Runs the command, and returns its status, output and errors."""
    from foothill.cli import main

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def report(cli):
    def run(*words, status=0):
        result = cli(*words, "--json")
        assert result[0] == status, result
        return json.loads(result[1])

    return run


@pytest.fixture
def text(tmp_path):
    """The options of a short `eval`."""
    from tiny_models import TEXT

    (tmp_path / "text.txt").write_text(TEXT)
    return ["--text", tmp_path / "text.txt", "--max-tokens", 100, "--context", 40]
