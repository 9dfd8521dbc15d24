"""Optuna's own test suite for storages, unchanged."""

import pytest
from optuna.testing.pytest_storages import StorageTestCase

import atune


class TestStorage(StorageTestCase):
    @pytest.fixture
    def storage(self, journal):
        storage = atune.optuna.Storage(journal)
        yield storage
        names = [study.study_name for study in storage.get_all_studies()]
        assert [study.name for study in atune.replay(journal).studies] == names
        for study in storage.get_all_studies():  # Which ends the heartbeats of its trials.
            storage.delete_study(study._study_id)
        storage.remove_session()
