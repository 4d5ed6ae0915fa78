import tempfile

from subduct_experiments.system.temp_folder import temp_folder


def test_only_abandoned_temporary_folders_are_cleared(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    abandoned, foreign = tmp_path / "subduct-bench-dead", tmp_path / "subduct-bench-results"
    abandoned.mkdir()
    foreign.mkdir()
    (abandoned / "owner.lock").touch()
    with temp_folder() as first, temp_folder() as second:
        assert set(tmp_path.iterdir()) == {first, second, foreign}
    assert list(tmp_path.iterdir()) == [foreign]
