"""A tree in which every file contains the same version number, so that a partly applied patch is detectable."""

from tests.support.trees import read_contents, snapshot_tree, write_files
from tests.support.turns import assert_calls_answered, call_patch

FILE_COUNT = 25
MAX_VERSION = 3
TASK = "bump the version"


def get_file_name(file_index):
    return f"src/{file_index:02}.txt"


def build_tree(version):
    """Return the content of each file at `version`, by path."""
    files = {get_file_name(index): f"file {index}\nversion {version}\n".encode() for index in range(FILE_COUNT)}
    return files | {f"v{version}/marker.txt": b"marker\n"}


def create_initial_tree(root):
    """Write version 0 to `root`, and return its snapshot. One file has a hard link, so it is edited in place."""
    write_files(root, build_tree(0))
    (root.parent / "hard link").hardlink_to(root / get_file_name(FILE_COUNT // 2))
    return snapshot_tree(root)


def call_version_bump(old_version):
    """Return a scripted reply whose patch changes the tree from `old_version` to the next version."""
    new_version = old_version + 1
    lines = [f"*** Delete File: v{old_version}/marker.txt", f"*** Add File: v{new_version}/marker.txt", "+marker"]
    for index in range(FILE_COUNT):
        path = get_file_name(index)
        lines += [f"*** Update File: {path}", "@@", f"-version {old_version}", f"+version {new_version}"]
    return call_patch(*lines)


def detect_version(root):
    """Return the version of the tree at `root`, or None if it matches no version."""
    contents = read_contents(root)
    return next((version for version in range(MAX_VERSION + 1) if contents == build_tree(version)), None)


def assert_session_recovers(root, cli, model_server, initial_snapshot, min_version=None):
    """Resume the interrupted session, then restore its first checkpoint. Return the process that resumed it.

    After resuming, the tree must be at `min_version` or later, and the request must contain every message that was
    sent before. After restoring, the tree must equal `initial_snapshot`. By default, `min_version` is the number of
    patches that were reported to the model as applied.
    """
    sent_messages = model_server.requests[-1]["messages"]
    if min_version is None:
        tool_results = [message["content"] for message in sent_messages if message["role"] == "tool"]
        min_version = sum("Updated src/" in result for result in tool_results)
    model_server.set_replies()
    resume_process = cli("run", "--continue", "go on")
    assert resume_process.returncode == 0, resume_process.stderr
    assert detect_version(root) in range(min_version, MAX_VERSION + 1)
    assert model_server.requests[-1]["messages"][: len(sent_messages)] == sent_messages
    assert_calls_answered(model_server.requests[-1])
    restore_process = cli("restore", 1)
    assert restore_process.returncode == 0, restore_process.stderr
    assert snapshot_tree(root) == initial_snapshot
    return resume_process
