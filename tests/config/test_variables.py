import pytest

from subduct.config.load import load


@pytest.mark.parametrize(
    ("block", "name"),
    [
        ("%s", "WRITE_TIMEOUT"),
        ("%s", "PROXIES"),
        ("cluster {\nport: 6222\n%s\n}", "PING_INTERVAL"),
        ("websocket {\nport: 8080\nno_tls: true\n%s\n}", "HEADERS"),
    ],
)
def test_a_variable_does_not_set_a_key_that_may_be_newer_than_its_file(tmp_path, block, name):
    def settings(text):
        (tmp_path / "conf").write_text(block % text)
        return load(tmp_path / "conf", {}).settings

    assert settings(f"{name}: localhost\nhost: ${name}") == settings("host: localhost")
