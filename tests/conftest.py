import gc
import signal

import pytest

from tests.cluster.harness import cluster  # noqa: F401

# A shell starts a background job with Ctrl-C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def journal(tmp_path):
    """A path at which nothing exists yet."""
    return tmp_path / "journal.jsonl"


@pytest.fixture(autouse=True)
def _short_collections():
    """Transformers collects garbage in every training, and would walk all that was imported."""
    gc.collect()
    gc.freeze()
