"""The checks for commands that are denied in every posture."""

import os
import re

from agent_ls.policy.bash_analysis import catalog
from agent_ls.policy.bash_analysis.call import Call
from agent_ls.policy.bash_analysis.effects import UNKNOWN_TEXT, Value
from agent_ls.policy.bash_analysis.syntax import Branch, Command, Function, Node, Pipeline, Redirected, Sequence, While
from agent_ls.policy.patterns import is_under

DOWNLOADED_CODE_REASON = "runs downloaded code without review"


def block_critical_directories(call: Call, targets: list[Value]) -> None:
    """Block a `call` that recursively removes or changes `targets`, if one is a critical directory.

    Those are the system directories, the home directory and its ancestors.
    """
    home = os.path.realpath(os.path.expanduser("~"))
    for target in targets:
        if not target.text or UNKNOWN_TEXT in target.text:
            continue
        path = target.wildcard_directory or call.get_path(target)
        for directory in {os.path.normpath(path), path if os.path.islink(path) else os.path.realpath(path)}:
            if is_under(home, directory) or directory.replace("//", "/") in catalog.SYSTEM_DIRECTORIES:
                call.part.blocked_reason = f"would wipe `{directory}`"


def block_device_writes(call: Call) -> None:
    """Block `call` if one of its recorded accesses writes to a raw disk or memory device."""
    written_paths = (access.path for access in call.part.accesses if access.mode in ("write", "overwrite"))
    if any(re.match(catalog.RAW_DEVICE_PATTERN, os.path.realpath(path)) for path in written_paths):
        call.part.blocked_reason = "writes to a raw device"


def is_fork_bomb(function: Function) -> bool:
    """Return whether `function` calls itself concurrently: in the background or in a pipeline."""

    def has_concurrent_call(node: Node | None, *, is_concurrent: bool) -> bool:
        """Return whether `node` calls `function` in a pipeline or in the background."""
        match node:
            case Command(words=words):
                return is_concurrent and bool(words) and words[0].source == function.name
            case Pipeline(stages=stages, background=background):
                is_concurrent = is_concurrent or background or len(stages) > 1
                return any(has_concurrent_call(stage, is_concurrent=is_concurrent) for stage in stages)
            case Sequence(steps=steps):
                return any(has_concurrent_call(step, is_concurrent=is_concurrent) for step in steps)
            case Branch():
                children = (node.condition, node.then, node.otherwise)
                return any(has_concurrent_call(child, is_concurrent=is_concurrent) for child in children)
            case While(body=body) | Redirected(body=body):
                return has_concurrent_call(body, is_concurrent=is_concurrent)
        return False

    return has_concurrent_call(function.body, is_concurrent=False)
