import pytest


@pytest.fixture
def journal(tmp_path):
    """A path at which nothing exists yet."""
    return tmp_path / "journal.jsonl"
