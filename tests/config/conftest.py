from pathlib import Path

import pytest

from harness.certificates import Authority
from subduct.config.flags import parse_command_line
from subduct.config.load import load
from subduct.errors import SubductError


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("certificates"))
    cert, key = authority.issue("localhost")
    _, other_key = authority.issue("other")
    return {"cert.pem": cert, "key.pem": key, "other.pem": other_key, "ca.pem": authority.ca_file}


@pytest.fixture
def folder(tmp_path, monkeypatch, certificates):
    """The working directory, with cert.pem, key.pem, other.pem (another key) and ca.pem."""
    monkeypatch.chdir(tmp_path)
    for name, file in certificates.items():
        Path(name).symlink_to(file)
    return tmp_path


@pytest.fixture
def loaded(folder):
    """Loads the text as a.conf, with flags, further files and an environment."""

    def loaded(text, *flags, files=None, env=None):
        for name, content in {"a.conf": text, **(files or {})}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(Path("a.conf"), parse_command_line(list(flags)).settings, env or {})

    return loaded


@pytest.fixture
def read(loaded):
    return lambda *arguments, **options: loaded(*arguments, **options).settings


@pytest.fixture
def refusal(loaded):
    def refusal(*arguments, **options):
        with pytest.raises(SubductError) as caught:
            loaded(*arguments, **options)
        assert str(caught.value).isprintable()
        return str(caught.value)

    return refusal
