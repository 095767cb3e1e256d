"""Fixtures that share one code-server and browser among the tests, and open a window for each."""

import contextlib
import shutil

import pytest

from tests.e2e.vscode.workbench import REQUIRED_PROGRAMS, build_config, open_workbench


@pytest.fixture(scope="package")
def shared_workbench(tmp_path_factory):
    """Package-scoped, because Playwright keeps an event loop running, which prevents async tests from starting."""
    if missing := [name for name in REQUIRED_PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"needs {' and '.join(missing)} on PATH")
    with open_workbench(tmp_path_factory.mktemp("vscode")) as workbench:
        yield workbench


@pytest.fixture
def workbench(shared_workbench, model_server):
    shared_workbench.reset(build_config(model_server, "full"))
    return shared_workbench


@pytest.fixture
def open_window(workbench, project, tmp_path):
    """A function that opens a window with the chat visible. Teardown saves a screenshot as window.png for debugging."""
    with contextlib.ExitStack() as stack:

        def open_with_screenshot(settings=None, workspace_path=project):
            window = stack.enter_context(workbench.open_window(workspace_path, settings))
            stack.callback(window.page.screenshot, path=tmp_path / "window.png")
            return window

        yield open_with_screenshot
