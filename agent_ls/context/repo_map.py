"""Builds the repo map: an outline of a directory, reduced to the definitions that other files reference most."""

import contextlib
import math
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from agent_ls.config.paths import get_workspace_state_directory, write_private_file
from agent_ls.context.grammars import GRAMMARS_BY_SUFFIX
from agent_ls.context.outline import Symbol, extract_symbols, has_grammar
from agent_ls.errors import AgentError
from agent_ls.text import to_valid_unicode
from agent_ls.workspace.files import WorkspaceFiles, decode_content
from agent_ls.workspace.search.listing import find_files, list_project_files

_MAX_FILES = 3000
_MAX_FILE_BYTES = 500_000
_MAX_AVERAGE_LINE_CHARACTERS = 300
"""A file with longer lines is taken to be minified, and is not parsed."""
_IDENTIFIER_PATTERN = r"(?<=[./:])\w{3,}|\b\w{3,}+(?=[(<!]|[.:]+\w)|\b(?=[^\W_A-Z]*+[A-Z_])\w{3,}"
"""Matches words whose spelling or punctuation indicates code, which excludes most words in comments."""
_AUXILIARY_PATH_PATTERN = r"(?i)(?:^|[/._-])(?:tests?|specs?|examples?|fixtures|vendor|third_party)[/._-]"
_FOOTER_TEMPLATE = "[{:,} less used definitions{} are left out. `ls` with symbols shows those of a file or folder.]"
_MAX_FOOTER_CHARACTERS = len(_FOOTER_TEMPLATE) + 30
_AUXILIARY_FILE_WEIGHT = 0.1
_PRIVATE_SYMBOL_WEIGHT = 0.1
_MEMBER_REFERENCE_WEIGHT = 1 / 2
_UNRELATED_REFERENCE_WEIGHT = 1 / 8
_BASE_SCORE = 0.1
"""Divided by the nesting level, it orders the definitions that nothing references."""


class _FileOutline(msgspec.Struct, frozen=True, array_like=True):
    """The parsed form of one file. It is cached on disk as an array, so the order of the fields must not change."""

    cache_key: str
    """Changes with the file's metadata and with the grammars. Empty for an editor buffer, which is never cached."""
    symbols: list[Symbol]
    identifiers: str
    """The identifiers that the file mentions, separated by spaces."""


class _ScoredSymbol(NamedTuple):
    score: float
    file_name: str
    index_chain: list[int]
    """Indexes into the file's symbols: those of the enclosing definitions, then that of this one."""


def build_repo_map(
    files: WorkspaceFiles,
    directory: Path,
    max_characters: int,
    is_restricted: Callable[[Path], bool],
    *,
    timeout_seconds: float,
) -> str:
    """Return the map of `directory` in at most `max_characters`, without any file that `is_restricted`.

    Files that are not parsed within `timeout_seconds` are omitted. Results are cached, so the next call continues.
    """
    if directory == files.root:
        names = list_project_files(files)
    else:
        names = [files.get_display_path(Path(path)) for path in find_files(files, directory, "*").paths]
    source_names = sorted(filter(has_grammar, names), key=lambda name: (_is_auxiliary(name), name.count("/"), name))
    readable_names = [name for name in source_names[:_MAX_FILES] if not is_restricted(files.root / name)]
    outlines, unparsed_count = _load_outlines(files, readable_names, timeout_seconds)
    unparsed_count += len(source_names[_MAX_FILES:])

    selected_indexes = _select_symbols(outlines, max_characters - _MAX_FOOTER_CHARACTERS)
    lines = []
    for name in sorted(selected_indexes):
        lines += [name, *(f"  {outlines[name].symbols[index]}" for index in sorted(selected_indexes[name]))]
    symbol_count = sum(len(file_outline.symbols) for file_outline in outlines.values())
    omitted_count = symbol_count - sum(map(len, selected_indexes.values()))
    if lines and (omitted_count or unparsed_count):
        lines.append(_FOOTER_TEMPLATE.format(omitted_count, f" and {unparsed_count:,} files" if unparsed_count else ""))
    return "\n".join(lines)


def _is_auxiliary(file_name: str) -> bool:
    """Return whether `file_name` indicates a test, an example, a fixture or vendored code."""
    return re.search(_AUXILIARY_PATH_PATTERN, file_name) is not None


def _load_outlines(
    files: WorkspaceFiles, names: list[str], timeout_seconds: float
) -> tuple[dict[str, _FileOutline], int]:
    """Return the outlines of `names`, and how many were skipped after `timeout_seconds`. Update the disk cache."""
    import zlib

    parser_version = zlib.crc32(repr((GRAMMARS_BY_SUFFIX, _IDENTIFIER_PATTERN)).encode())
    cache_path = get_workspace_state_directory(files.root) / "outlines.json"
    try:
        cached_outlines = msgspec.json.decode(cache_path.read_bytes(), type=dict[str, _FileOutline])
    except OSError, msgspec.DecodeError:
        cached_outlines = {}
    outlines: dict[str, _FileOutline] = {}
    cache_updates: dict[str, _FileOutline] = {}
    unparsed_count = 0
    buffer_names = set(map(files.get_display_path, files.get_buffer_texts()))
    deadline = time.monotonic() + timeout_seconds
    for name in names:
        with contextlib.suppress(AgentError, OSError):
            stat = None if name in buffer_names else os.lstat(os.path.join(files.root, name))
            cache_key = f"{parser_version} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" if stat else ""
            if name in cached_outlines and cached_outlines[name].cache_key == cache_key:
                outlines[name] = cached_outlines[name]
            elif time.monotonic() > deadline:
                unparsed_count += 1
            else:
                outlines[name] = _parse_file(files, files.root / name, cache_key)
                if cache_key and name == to_valid_unicode(name):  # JSON cannot hold an undecodable name.
                    cache_updates[name] = outlines[name]
    if cache_updates:
        retained_outlines = {
            name: file_outline
            for name, file_outline in cached_outlines.items()
            if name in outlines or (files.root / name).exists()
        }
        with contextlib.suppress(OSError):  # Without the cache, the next call is only slower.
            write_private_file(cache_path, msgspec.json.encode(retained_outlines | cache_updates).decode())
    return outlines, unparsed_count


def _parse_file(files: WorkspaceFiles, path: Path, cache_key: str) -> _FileOutline:
    """Return the definitions and identifiers in `path`. Both are empty if it is minified or not a regular file."""
    content = files.read_content(path, _MAX_FILE_BYTES)
    text = decode_content(content) if content and content.is_file else ""
    if len(text) > _MAX_AVERAGE_LINE_CHARACTERS * (text.count("\n") + 1):
        return _FileOutline(cache_key, [], "")
    return _FileOutline(cache_key, extract_symbols(path, text), " ".join(set(re.findall(_IDENTIFIER_PATTERN, text))))


def _select_symbols(outlines: dict[str, _FileOutline], max_characters: int) -> dict[str, set[int]]:
    """Return, by file, the indexes of the best-scoring symbols and their parents that fit in `max_characters`."""
    selected_indexes: dict[str, set[int]] = defaultdict(set)
    remaining_characters = max_characters
    ranking = sorted(_score_symbols(outlines), key=lambda item: (-item.score, item.file_name, item.index_chain))
    for _, name, index_chain in ranking:
        new_indexes = set(index_chain) - selected_indexes.get(name, set())
        remaining_characters -= sum(len(f"  {outlines[name].symbols[index]}\n") for index in new_indexes)
        if name not in selected_indexes:
            remaining_characters -= len(f"{name}\n")
        if remaining_characters < 0:
            break
        selected_indexes[name] |= new_indexes
    return selected_indexes


def _score_symbols(outlines: dict[str, _FileOutline]) -> list[_ScoredSymbol]:
    """Score every definition by the number of files that probably reference it.

    A matching identifier alone is weak evidence: every file mentions `get`. So a reference counts fully only in a
    related file, which mentions the definition's module or is in the same directory. A method counts only where its
    class is mentioned too, and a single lowercase word counts less the more it appears in unrelated files.
    """
    definition_counts = Counter(
        identifier
        for file_outline in outlines.values()
        for identifier in set(map(_get_identifier, file_outline.symbols))
    )
    defined_identifiers = definition_counts.keys() | set(map(_get_module_identifier, outlines))
    files_by_identifier: dict[str, set[str]] = defaultdict(set)
    files_by_directory: dict[str, set[str]] = defaultdict(set)
    for name, file_outline in outlines.items():
        files_by_directory[os.path.dirname(name)].add(name)
        for identifier in defined_identifiers.intersection(file_outline.identifiers.split()):
            files_by_identifier[identifier].add(name)

    scored_symbols = []
    for name, file_outline in outlines.items():
        importing_files = files_by_identifier[_get_module_identifier(name)]
        related_files = (importing_files | files_by_directory[os.path.dirname(name)]) - {name}
        file_weight = _AUXILIARY_FILE_WEIGHT if _is_auxiliary(name) else 1
        index_chain: list[int] = []
        for index, symbol in enumerate(file_outline.symbols):
            index_chain = [*index_chain[: symbol.depth], index]
            identifier = _get_identifier(symbol)
            parent = file_outline.symbols[index_chain[-2]] if symbol.depth else None
            reference_count = _estimate_reference_count(identifier, parent, related_files, files_by_identifier)
            visibility_weight = _PRIVATE_SYMBOL_WEIGHT if identifier.startswith("_") else 1
            score = (reference_count + _BASE_SCORE / len(index_chain)) * file_weight * visibility_weight
            scored_symbols.append(_ScoredSymbol(score / math.sqrt(definition_counts[identifier]), name, index_chain))
    return scored_symbols


def _estimate_reference_count(
    identifier: str, parent: Symbol | None, related_files: set[str], files_by_identifier: dict[str, set[str]]
) -> float:
    """Return the weighted number of files that reference the definition `identifier`, which `parent` encloses."""
    if parent and parent.kind in ("function", "method"):
        return 0.0
    mentioning_files = files_by_identifier[identifier]
    referencing_files = mentioning_files & related_files
    if parent and parent.kind != "module":
        return len(referencing_files & files_by_identifier[_get_identifier(parent)]) * _MEMBER_REFERENCE_WEIGHT
    if identifier.islower() and "_" not in identifier:
        return len(referencing_files) ** 2 / (len(mentioning_files) + 1)
    return len(referencing_files) + len(mentioning_files - referencing_files) * _UNRELATED_REFERENCE_WEIGHT


def _get_identifier(symbol: Symbol) -> str:
    """Return the unqualified name of `symbol`: `open` for `Store::open`, `M.open` and `open<T>`."""
    return symbol.name.partition("<")[0].rpartition(".")[2].rpartition(":")[2]


def _get_module_identifier(file_name: str) -> str:
    """Return the identifier by which other files import `file_name`: its stem, or its directory for a package."""
    directory, _, base_name = file_name.rpartition("/")
    stem = base_name.partition(".")[0]
    is_package = stem in ("__init__", "index", "init", "mod") or base_name.endswith(".go")
    module_name = directory.rpartition("/")[2] if is_package else stem
    return module_name.rpartition("-")[2]
