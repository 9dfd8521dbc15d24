import pytest

from tests.web.browser import Browser


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """Every test also shows that the console stays silent."""
    chromium.complaints()  # Of a live page whose server an earlier test has stopped.
    yield chromium
    assert chromium.complaints() == []
