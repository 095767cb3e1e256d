import pytest

from tests.lsp.client import Editor


@pytest.fixture
async def start_editor(project, model_server):
    """Yield a function that starts an `Editor`, and close every editor after the test.

    The default initialization options select the scripted model. `settings` are merged into them, and `options`
    replace them. Other keyword arguments are passed to `Editor.start`.
    """
    editors = []

    async def start(root=project, *, settings=None, options=None, **start_arguments):
        if options is None:
            options = {"model": "custom/m", "base_url": model_server.url, "posture": "full"} | (settings or {})
        editor = Editor(root)
        editors.append(editor)
        return await editor.start(options, **start_arguments)

    yield start
    for editor in editors:
        await editor.close()


@pytest.fixture
async def editor(start_editor):
    return await start_editor()
