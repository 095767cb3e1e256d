"""Detects failures that the sandbox may have caused, so that the model does not mistake them for bugs."""

import os
import re

from agent_ls.shell.sandbox.layout import Layout

_WRITE_ERROR_PATTERN = r"(?i)read-only file ?system|\bEROFS\b|device or resource busy|\bEBUSY\b"
_PERMISSION_ERROR_PATTERN = r"(?i)permission denied|operation not permitted|\bEACCES\b|\bEPERM\b|no new privileges"
_NO_NETWORK_PATTERN = (
    r"(?i)network is unreachable|(could not|couldn't|unable to) resolve (host|address)"
    r"|temporary failure (in name )?resol|name or service not known|nodename nor servname"
    r"|\b(ENETUNREACH|EAI_AGAIN|ENOTFOUND|ENOTCACHED)\b"
    r"|network (connectivity is|was) disabled|offline mode|--offline"
)
_CONNECTION_ERROR_PATTERN = (
    r"(?i)connection refused|\bECONNREFUSED\b|(failed to|could not|couldn't|cannot|can't) connect|\.sock\b"
)
_NETWORK_COMMAND_PATTERN = r"\b(curl|wget|nc|ssh|scp|rsync|ping|pip3? install|fetch|pull|push|clone)\b"
_MAX_REPORTED_NAMES = 3
_MAX_TMP_PATHS = 20


def diagnose_sandbox_failure(
    command_line: str, output: str, layout: Layout, scratch_directory: str, *, failed: bool, has_network: bool
) -> str | None:
    """Return a hint for the model about the sandbox restrictions that may explain `output`, or None if none does.

    A pipeline can mask an exit code, so unambiguous error messages count even if `failed` is false.
    """
    has_permission_error = re.search(_PERMISSION_ERROR_PATTERN, output)
    causes = []
    if failed or has_permission_error:
        text = f"{command_line}\n{output}"
        hidden_names = {os.path.basename(path) for path, access in layout.items() if access == "hide"} - {"agent-ls"}
        if mentioned_names := sorted(name for name in hidden_names if _contains_file_name(text, name)):
            causes.append(f"hides {', '.join(mentioned_names[:_MAX_REPORTED_NAMES])}")
    if re.search(_WRITE_ERROR_PATTERN, output) or (failed and has_permission_error and not causes):
        causes.append("lets commands write only to $TMPDIR and the workspace, and not to .git or agent-ls.toml")
    if not has_network and _is_network_failure(command_line, output, failed=failed):
        causes.append("has no network, and reaches only the servers that were started inside it")
    elif failed and ".sock" in output:
        causes.append("hides the machine's Unix sockets")
    if "No such file" in output and any(_is_host_only(path, scratch_directory) for path in find_tmp_paths(output)):
        causes.append("has its own /tmp")
    if not causes:
        return None
    return f"The sandbox {'; it '.join(causes)}. If that is the cause, run it again with `unsandboxed`."


def find_tmp_paths(text: str) -> list[str]:
    """Return the first `_MAX_TMP_PATHS` paths in `text` that start with /tmp/."""
    return re.findall(r"(?<![\w./-])/tmp/[^\s'\"`:;|&<>()]+", text)[:_MAX_TMP_PATHS]


def _contains_file_name(text: str, name: str) -> bool:
    """Return whether `name` occurs in `text` other than as part of a longer file name."""
    return name in text and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)", text))


def _is_network_failure(command_line: str, output: str, *, failed: bool) -> bool:
    """Return whether `output` reports a missing network, or a command that uses the network has `failed`."""
    if re.search(_NO_NETWORK_PATTERN, output):
        return True
    return failed and bool(
        re.search(_NETWORK_COMMAND_PATTERN, command_line) or re.search(_CONNECTION_ERROR_PATTERN, output)
    )


def _is_host_only(tmp_path: str, scratch_directory: str) -> bool:
    """Return whether `tmp_path` exists in the host's /tmp, but not in the sandbox's."""
    return os.path.exists(tmp_path) and not os.path.lexists(scratch_directory + tmp_path.removeprefix("/tmp"))
