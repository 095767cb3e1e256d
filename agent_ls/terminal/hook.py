"""Installs and removes the block in a shell's rc file that offers an unknown command to the agent."""

import os
import re
import shlex
from importlib.resources import files
from pathlib import Path

from agent_ls.app.facade.workspace import disk
from agent_ls.errors import UsageError

SHELLS = ("bash", "zsh", "fish")
_BEGIN_MARKER = b"# >>> agent-ls hook >>>"
_END_MARKER = b"# <<< agent-ls hook <<<"
# A note after the end marker records what else `uninstall` must revert. Users' rc files contain these exact bytes.
_CREATED_FILE_NOTE = b" (made this file)"
_ADDED_NEWLINE_NOTE = b" (ended the line above it)"
_PROMPT_PREFIX = "I typed this at my shell, where it is not a command. Answer it, or tell me the command that I meant:"


def get_rc_file(shell: str) -> Path:
    if shell == "fish":
        return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "fish", "config.fish")
    if shell == "zsh":
        return Path(os.environ.get("ZDOTDIR") or Path.home(), ".zshrc")
    return Path.home() / ".bashrc"


def install_hook(shell: str, program: Path) -> bool:
    """Add or update the block, and return whether the file changed. `program` is run if `agent-ls` is not on PATH."""
    file = get_rc_file(shell)
    old_content = _read_rc_file(file)
    text = old_content.data if old_content else b""
    if block := _find_block(text, file):
        before = text[: block.start()]
        note = block[1]
        after = text[block.end() :]
    elif text.removeprefix(b"\xef\xbb\xbf") and not text.endswith(b"\n"):
        before = text + b"\n"
        note = _ADDED_NEWLINE_NOTE
        after = b""
    else:
        before = text
        note = b"" if old_content else _CREATED_FILE_NOTE
        after = b""
    new_text = b"".join((before, _BEGIN_MARKER, b"\n", _render_script(shell, program), _END_MARKER, note, b"\n", after))
    if new_text != text:
        _write_rc_file(file, disk.FileContent(new_text, old_content.mode if old_content else disk.NEW_FILE_MODE))
    return new_text != text


def uninstall_hook(shell: str) -> bool:
    """Remove the block, and return whether there was one."""
    file = get_rc_file(shell)
    if (old_content := _read_rc_file(file)) is None or (block := _find_block(old_content.data, file)) is None:
        return False
    before = old_content.data[: block.start()]
    note = block[1]
    after = old_content.data[block.end() :]
    if note == _ADDED_NEWLINE_NOTE and not after:
        before = before.removesuffix(b"\n")
    if note == _CREATED_FILE_NOTE and not before + after and not file.is_symlink():
        file.unlink()
    else:
        _write_rc_file(file, disk.FileContent(before + after, old_content.mode))
    return True


def _render_script(shell: str, program: Path) -> bytes:
    path = str(program)
    quoted_path = "'" + re.sub(r"['\\]", r"\\\g<0>", path) + "'" if shell == "fish" else shlex.quote(path)
    script = (files(__package__) / "hooks" / f"hook.{shell}").read_text(encoding="utf-8")
    return os.fsencode(script.replace("@PREFACE@", _PROMPT_PREFIX).replace("@PROGRAM@", quoted_path))


def _find_block(text: bytes, file: Path) -> re.Match[bytes] | None:
    """Return the block in `text`, with its note as group 1, or None. Raises `UsageError` for malformed markers."""
    if _BEGIN_MARKER not in text and _END_MARKER not in text:
        return None
    block = re.search(
        rb"(?ms)(?:^|(?<=\A\xef\xbb\xbf))%b\r?\n.*?^%b([^\r\n]*)\r?\n?" % (_BEGIN_MARKER, _END_MARKER), text
    )
    if block is None or text.count(_BEGIN_MARKER) != 1 or text.count(_END_MARKER) != 1:
        raise UsageError(
            f"The agent-ls markers in {file} are not exactly one begin line and one end line, so nothing was changed. "
            "Remove the block manually, then retry."
        )
    return block


def _read_rc_file(file: Path) -> disk.FileContent | None:
    content = disk.read_content(file.resolve())
    if content and not content.is_file:
        raise UsageError(f"{file} is not a regular file. Move it, then retry.")
    return content


def _write_rc_file(file: Path, content: disk.FileContent) -> None:
    target = file.resolve()  # Preserves a symlink, for example into a dotfiles repository.
    if target.exists() and not os.access(target, os.W_OK):
        raise UsageError(f"{file} is read-only, so nothing was changed. Make it writable, then retry.")
    target.parent.mkdir(parents=True, exist_ok=True)
    disk.write_content(target, content)
