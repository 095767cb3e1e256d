"""Helpers that create and compare directory trees and git repositories."""

import base64
import os
import stat
import subprocess


def write_files(root, files):
    """Write `files`, a mapping of relative paths to contents, under `root`, and return `root`."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(to_bytes(content))
    return root


def to_bytes(content):
    """Convert a string, bytes, or a dictionary with the key `base64` to bytes."""
    if isinstance(content, dict):
        return base64.b64decode(content["base64"])
    return content.encode() if isinstance(content, str) else content


def snapshot_tree(root):
    """Return the mode and the bytes or link target of each entry under `root`, by relative path. Skips `.git`."""
    entries = {}
    for directory, subdirectories, files in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if name != ".git"]
        for path in (os.path.join(directory, name) for name in subdirectories + files):
            mode = os.lstat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    data = file.read()
            else:
                data = os.readlink(path) if stat.S_ISLNK(mode) else None
            entries[os.path.relpath(path, root)] = (mode, data)
    return entries


def read_contents(root):
    """Return the bytes of each regular file under `root`, by relative path."""
    return {name: data for name, (mode, data) in snapshot_tree(root).items() if stat.S_ISREG(mode)}


def run_git(root, *arguments):
    settings = ["user.name=test", "user.email=test@example.invalid", "protocol.file.allow=always", "gc.auto=0"]
    command = ["git", *(argument for setting in settings for argument in ("-c", setting)), *map(str, arguments)]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True, errors="replace").stdout


def create_repository(root, files):
    """Create a git repository at `root` with `files` in one commit on `main`, and return `root`."""
    root.mkdir(parents=True, exist_ok=True)
    run_git(write_files(root, files), "init", "-q", "-b", "main")
    run_git(root, "add", "-f", ".")
    run_git(root, "commit", "-qm", "start")
    return root


def generate_modules(count):
    """Return `count` small Python modules for `write_files`, 100 per directory."""
    return {
        f"p{index // 2500}/d{index // 100}/m{index}.py": f"def f{index}():\n    return {index}\n"
        for index in range(count)
    }
