import pytest


@pytest.fixture
def saved(tmp_path):
    def save(contents):
        path = tmp_path / "table.csv"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return save
