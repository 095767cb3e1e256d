"""Fixtures for the stress tests, and a longer test timeout at full size."""

import pytest

from tests.e2e.stress.processes import assert_no_leftover_processes
from tests.e2e.stress.sizes import IS_FULL_SIZE
from tests.lsp.conftest import start_editor  # noqa: F401
from tests.providers.conftest import key, model_for, server, servers  # noqa: F401


def pytest_itemcollected(item):
    if IS_FULL_SIZE:
        item.add_marker(pytest.mark.timeout(3600))


@pytest.fixture(autouse=True)
def check_leftover_processes(private_state, project):
    """Fail the test if a process that it started outlives it."""
    yield
    assert_no_leftover_processes(private_state, project)
