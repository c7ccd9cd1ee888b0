import pytest


@pytest.fixture
def saved(tmp_path):
    def save(contents, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return save


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("JARILO_BACKEND", "numpy")
