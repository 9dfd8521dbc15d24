import pytest

from atune.storage.locked_file import LockedFile
from tests.support import lock_in_this_process


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each read, and whether the writer's lock was held during it."""
    reads, read = [], LockedFile.read

    def spy(self, *arguments):
        held = self._fd is not None
        chunk = read(self, *arguments)
        reads.append((len(chunk.data), held))
        return chunk

    monkeypatch.setattr(LockedFile, "read", spy)
    lock_in_this_process(monkeypatch)
    return reads
