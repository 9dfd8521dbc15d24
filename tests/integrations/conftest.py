import pytest

from tests.integrations.trainings import starting_again


@pytest.fixture(autouse=True)
def trials_resume():
    """One that trained again from the start would give the right result, and hide a fault."""
    with starting_again(None):
        yield
