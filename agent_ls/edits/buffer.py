"""Compares and combines an editor's buffer with the file on disk.

Even without unsaved changes, the two can differ in line endings, the BOM, the final newline and non-ASCII characters.
"""

import re
from collections import Counter, defaultdict
from itertools import count

from agent_ls.edits.diff import compute_hunks, iter_unchanged_runs
from agent_ls.edits.errors import EditError
from agent_ls.edits.restyle import restyle_lines
from agent_ls.edits.text import (
    BOM,
    detect_line_ending,
    ensure_line_ending,
    lacks_final_newline,
    split_lines,
    split_without_endings,
    strip_line_ending,
    to_lf,
)
from agent_ls.edits.undecodable import REPLACEMENT_CHARACTER, UndecodableByteRestorer, has_undecodable_bytes

_NON_ASCII_RUN = "[^\0-\x7f]+"


def is_same_text(disk_text: str, buffer_text: str) -> bool:
    """Return whether `buffer_text` has no unsaved change relative to `disk_text`.

    Line endings, the buffer's BOM, one final newline and the editor's decoding of undecodable bytes are ignored.
    """
    if disk_text == buffer_text:
        return True
    buffer_text = to_lf(_strip_buffer_bom(disk_text, buffer_text))
    disk_text = to_lf(disk_text)
    if has_undecodable_bytes(disk_text):
        disk_lines = split_without_endings(disk_text)
        buffer_lines = split_without_endings(buffer_text)
        displayed_lines, _ = _infer_editor_decoding(disk_lines, buffer_lines)
        if len(disk_lines) == len(buffer_lines):
            return displayed_lines == buffer_lines
        final_newline = "\n" if disk_text.endswith("\n") else ""
        disk_text = "\n".join(displayed_lines) + final_newline
    return disk_text == buffer_text or disk_text + "\n" == buffer_text or disk_text == buffer_text + "\n"


def overlay_buffer(disk_text: str, buffer_text: str) -> str:
    """Return `buffer_text` with the line endings of `disk_text`, and with the latter's bytes on unchanged lines."""
    if is_same_text(disk_text, buffer_text):
        return disk_text
    buffer_text = _strip_buffer_bom(disk_text, buffer_text)
    old_lines = split_without_endings(disk_text)
    new_lines = split_without_endings(buffer_text)
    disk_runs_by_displayed: dict[str, str] = {}
    if has_undecodable_bytes(disk_text):
        old_lines, disk_runs_by_displayed = _infer_editor_decoding(old_lines, new_lines)
    restorer = UndecodableByteRestorer(disk_text)

    def restore_disk_bytes(added_lines: list[str], removed_lines: list[str]) -> list[str]:
        if disk_runs_by_displayed:
            added_lines = [
                re.sub(_NON_ASCII_RUN, lambda run: disk_runs_by_displayed.get(run[0], run[0]), line)
                for line in added_lines
            ]
        try:
            return restorer.restore_bytes(added_lines, removed_lines)
        except EditError:
            return added_lines  # The editor would save U+FFFD too.

    ending = detect_line_ending(disk_text if "\n" in disk_text else buffer_text)
    text = "".join(restyle_lines(split_lines(disk_text), old_lines, new_lines, ending, restore_disk_bytes))
    is_last_line_unchanged = old_lines[-1:] == new_lines[-1:]
    if lacks_final_newline(disk_text if is_last_line_unchanged else buffer_text):
        return strip_line_ending(text)
    return ensure_line_ending(text, ending) if text else ""


def _strip_buffer_bom(disk_text: str, buffer_text: str) -> str:
    """Return `buffer_text` without a leading BOM, unless `disk_text` starts with one too."""
    return buffer_text if disk_text.startswith(BOM) else buffer_text.removeprefix(BOM)


def _infer_editor_decoding(disk_lines: list[str], buffer_lines: list[str]) -> tuple[list[str], dict[str, str]]:
    """Return `disk_lines` with unchanged lines as the editor displays them, and a map from displayed to disk runs.

    A run is a sequence of non-ASCII characters. The editor's encoding is unknown, so lines are paired by their ASCII
    characters. The most frequent display of a run is taken as its decoding, and any other as a change by the user.
    """
    non_ascii_indexes = {index for index, line in enumerate(disk_lines) if not line.isascii()}
    ascii_hunks = compute_hunks(_mask_non_ascii_runs(disk_lines), _mask_non_ascii_runs(buffer_lines))
    run_pairs_by_indexes: dict[tuple[int, int], list[tuple[str, str]]] = {}
    for disk_start, buffer_start, size in iter_unchanged_runs(ascii_hunks, len(disk_lines)):
        for disk_index, buffer_index in zip(range(disk_start, disk_start + size), count(buffer_start)):
            if disk_index in non_ascii_indexes:
                disk_runs = re.findall(_NON_ASCII_RUN, disk_lines[disk_index])
                displayed_runs = re.findall(_NON_ASCII_RUN, buffer_lines[buffer_index])
                run_pairs_by_indexes[disk_index, buffer_index] = list(zip(disk_runs, displayed_runs, strict=True))

    pair_counts = Counter(pair for run_pairs in run_pairs_by_indexes.values() for pair in run_pairs)
    display_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for (disk_run, displayed_run), pair_count in pair_counts.items():
        if _is_possible_decoding(disk_run, displayed_run):
            display_counts[disk_run][displayed_run] = pair_count
    decodings = {disk_run: counts.most_common(1)[0][0] for disk_run, counts in display_counts.items()}

    displayed_lines = list(disk_lines)
    for (disk_index, buffer_index), run_pairs in run_pairs_by_indexes.items():
        if all(decodings.get(disk_run) == displayed_run for disk_run, displayed_run in run_pairs):
            displayed_lines[disk_index] = buffer_lines[buffer_index]
    return displayed_lines, {
        displayed_run: disk_run
        for disk_run, displayed_run in decodings.items()
        if REPLACEMENT_CHARACTER not in displayed_run and displayed_run != disk_run
    }


def _mask_non_ascii_runs(lines: list[str]) -> list[str]:
    """Return `lines` with each run of non-ASCII characters replaced by one U+FFFD."""
    return [line if line.isascii() else re.sub(_NON_ASCII_RUN, REPLACEMENT_CHARACTER, line) for line in lines]


def _is_possible_decoding(disk_run: str, displayed_run: str) -> bool:
    """Return whether the length of `displayed_run` allows it to be a decoding of the bytes of `disk_run`."""
    byte_count = sum(1 if has_undecodable_bytes(character) else len(character.encode()) for character in disk_run)
    if has_undecodable_bytes(disk_run):
        return len(displayed_run) <= byte_count
    # A single-byte encoding also displays valid UTF-8 as one character per byte.
    return displayed_run == disk_run or len(displayed_run) == byte_count
