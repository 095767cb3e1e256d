"""Draws Markdown elements: inline text, code and tables."""

from functools import cache, lru_cache

from markdown_it import MarkdownIt
from pygments import token
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound
from rich import box
from rich.table import Table
from rich.text import Text

from agent_ls.terminal.style import GUTTER, TerminalStyle

_INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}
_TOKEN_ROLES = {
    token.Comment: "muted",
    token.Keyword: "keyword",
    token.Operator.Word: "keyword",
    token.String: "string",
    token.Number: "number",
    token.Name.Function: "code",
    token.Name.Class: "code",
    token.Name.Builtin: "code",
    token.Name.Tag: "code",
    token.Generic.Inserted: "success",
    token.Generic.Deleted: "error",
    token.Generic.Subheading: "muted",
    token.Generic.Heading: "bold",
}
_MIN_COLUMN_WIDTH = 9
_MAX_LEXED_LINE_CHARACTERS = 1000


@cache
def _get_parser() -> MarkdownIt:
    # With HTML off, `Vec<T>` is text and not a tag to drop.
    return MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


def draw_inline(source: str, style: TerminalStyle) -> Text:
    """Return the styled text of `source`. A link includes its URL, so that its label cannot hide the target."""
    text = Text()
    open_spans = []
    for markdown_token in _get_parser().parseInline(source)[0].children or ():
        if markdown_token.nesting > 0:
            is_literal = _is_literal_delimiter(markdown_token.markup, text.plain[-1:])
            if is_literal:
                text.append(markdown_token.markup)
            open_spans.append((len(text), str(markdown_token.attrs.get("href", "")), is_literal))
        elif markdown_token.nesting < 0:
            start, url, is_literal = open_spans.pop()
            if is_literal:
                text.append(markdown_token.markup)
                continue
            text.stylize(_INLINE_STYLES[markdown_token.tag], start)
            if url and url != text.plain[start:]:
                text.append(f" ({style.sanitize_text(url)})", "muted")
        elif markdown_token.type == "image":
            text.append(style.sanitize_text(f"{markdown_token.content} ({markdown_token.attrs['src']})"), "muted")
        else:
            text.append(
                style.sanitize_text(markdown_token.content), "code" if markdown_token.type == "code_inline" else None
            )
    return text


def _is_literal_delimiter(delimiter: str, previous_character: str) -> bool:
    """Return whether the emphasis `delimiter` is probably code, as in `__init__` or `2*3*4`, and must be shown."""
    return delimiter == "__" or (
        delimiter.startswith("*") and previous_character.isascii() and previous_character.isalnum()
    )


def highlight_code(lines: list[str], language: str) -> list[Text]:
    """Return `lines` with syntax highlighting, or unstyled if `language` is unknown or a line is too long."""
    lexer = _get_lexer(language.lower())
    if lexer is None or max(map(len, lines)) > _MAX_LEXED_LINE_CHARACTERS:
        return [Text(line) for line in lines]
    highlighted_lines = [Text()]
    for _, token_type, value in lexer.get_tokens_unprocessed("\n".join(lines) + "\n"):
        for index, part in enumerate(value.split("\n")):
            if index:
                highlighted_lines.append(Text())
            highlighted_lines[-1].append(part, _get_token_role(token_type))
    is_text_unchanged = [line.plain for line in highlighted_lines[:-1]] == lines  # A few lexers drop or move text.
    return highlighted_lines[:-1] if is_text_unchanged else [Text(line) for line in lines]


@lru_cache(64)
def _get_lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language) if language else None
    except ClassNotFound:
        return None


@cache
def _get_token_role(token_type: token._TokenType) -> str | None:
    return next(
        (role for parent_type, role in _TOKEN_ROLES.items() if token_type[: len(parent_type)] == parent_type), None
    )


def is_table_start(header: str, delimiter_row: str) -> bool:
    return _get_parser().parse(f"{header}\n{delimiter_row}")[0].type == "table_open"


def draw_table(source: list[str], style: TerminalStyle, width: int) -> list[Text]:
    """Return the Markdown table `source` as a grid, or as records in plain mode or if it exceeds `width`."""
    rows: list[list[Text]] = []
    alignments = []
    for markdown_token in _get_parser().parse("\n".join(source)):
        if markdown_token.type == "tr_open":
            rows.append([])
        elif markdown_token.type == "th_open":
            alignments.append(str(markdown_token.attrs.get("style", "")))
        elif markdown_token.type == "inline":
            rows[-1].append(draw_inline(markdown_token.content, style))
    header, *body = rows
    width -= len(GUTTER)
    min_width = sum(
        min(max(cell.cell_len for cell in cells), _MIN_COLUMN_WIDTH) + 3 for cells in zip(*rows, strict=True)
    )
    if body and (style.is_plain or min_width > width):
        return _draw_records(header, body, style, width)
    table = Table(box=box.ASCII2 if style.is_ascii else box.ROUNDED, border_style="muted", header_style="bold")
    table.footer_style = "none"
    table.title_style = "none"
    table.caption_style = "none"
    for name, alignment in zip(header, alignments, strict=True):
        table.add_column(
            name,
            justify="right" if "right" in alignment else "center" if "center" in alignment else "left",
            overflow="fold",
        )
    for row in body:
        table.add_row(*row)
    lines = style.console.render_lines(table, style.console.options.update_width(width), pad=False)
    return [Text.assemble(GUTTER, *((part.text, part.style or "") for part in line)) for line in lines]


def _draw_records(header: list[Text], body: list[list[Text]], style: TerminalStyle, width: int) -> list[Text]:
    """Return each row of `body` as a group of `column name: cell` lines."""
    lines = []
    for row in body:
        for name, cell in zip(header, row, strict=True):
            lines += style.wrap_text(Text.assemble((f"{name.plain}: ", "bold"), cell), width)
        lines.append(Text())
    return lines[:-1]
