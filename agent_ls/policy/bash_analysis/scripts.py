"""Checks that a sed, awk or jq script only transforms its input, with no other file access and no subprocess."""

import re

# A delimiter inside brackets ends the pattern in some sed implementations but not in others. It is accepted only
# where ending the pattern would leave the bracket unclosed, which those implementations reject.
_SED_BRACKET = r"\[\^?\]?(?:\[:\w+:\]|[^\]\[\n]|\[(?![:.=]))*+\]"
_SED_ADDRESS = (
    rf"(?:\d+(?:~\d+)?|\$|[+~]\d+|/(?:{_SED_BRACKET}|\\.|[^/\\\[\n])*+/[IM]*|\\([|#%,:@])(?:\\.|(?!\1)[^\\\[\n])*+\1)"
)
_SED_COMMAND = (
    r"[{}]|[=dDgGhHnNpPxzF]|[lqQ] *\d*|[:btT] *\w*(?=[ \t]*(?:[;\n]|$))|#[^\n]*|[aic][ \\][^\n]*(?<!\\)(?=\n|$)"
    rf"|y/[^/\\\n]*/[^/\\\n]*/"
    rf"|s([^\w\s\\\[\]])(?:{_SED_BRACKET}|\\.|(?!\1)[^\\\[\n])*+\1(?:\\.|(?!\1)[^\\\n])*+\1[gpiImM\d]*(?=[\s;}}]|$)"
)
_AWK_TOKEN = r'"(?:[^"\\\n]|\\.)*+"|#[^\n]*|\\\n|[A-Za-z_]\w*|[\d.][\w.]*|\|\||&&|\+\+|--|>=|[^ \t]'
_AWK_REGEX = r"/(?:\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\\n/]|/(?=\]))*+\]|\\.|[^/\\\[\n])*+/"
_AWK_BEFORE_REGEX = {*"(,{};!~=?:\n", "&&", "||", ""}
_AWK_BEFORE_DIVISION = r"[\d.]+|\]|(?!(?:print|printf|return|else|do|case|in|exit|length|getline)$)\w+"
_JQ_EXTERNAL_ACCESS = (
    r'(?<![\w."])(?:env|strenv|envsubst|load\w*|eval|system|modulemeta)\b(?![":])|\$\s*ENV\b'
    r"|(?:^|[;\n])\s*(?:import|include)\b"
)
_AWK_UNSAFE_TOKENS = {"system", "ARGV", "ARGC", "ENVIRON", "SYMTAB", "PROCINFO", "extension", "|", "@"}


def is_sed_script_safe(script: str) -> bool:
    """Return whether `script` has only allowlisted commands, which exclude `w`, `r`, `e` and the `w` and `e` flags."""
    address_regex = re.compile(rf"[ \t]*{_SED_ADDRESS}[ \t]*,?")
    command_regex = re.compile(_SED_COMMAND)
    position = 0
    while (position := _skip_characters(script, position, " \t\n;")) < len(script):
        for _ in range(2):  # A command has at most two addresses.
            if match := address_regex.match(script, position):
                position = match.end()
        if not (match := command_regex.match(script, _skip_characters(script, position, " \t!"))):
            return False
        position = match.end()
    return True


def is_awk_program_safe(program: str) -> bool:
    """Return whether `program` has no pipe, no redirect and none of `_AWK_UNSAFE_TOKENS`, such as `system`.

    In a `print` statement, a `>` outside brackets is a redirect.
    """
    token_regex = re.compile(_AWK_TOKEN)
    position = 0
    previous_token = ""
    depth = 0
    print_depth = None
    is_in_getline = False
    while match := token_regex.search(program, position):
        token = match[0]
        position = match.end()
        if token == "/" and previous_token in _AWK_BEFORE_REGEX:
            if not (regex_literal := re.compile(_AWK_REGEX).match(program, match.start())):
                return False
            token = "//"
            position = regex_literal.end()
        elif token == "/" and _is_ambiguous_slash(previous_token, program[position:].partition("\n")[0]):
            return False
        if token in _AWK_UNSAFE_TOKENS or token == '"' or (token in (">", ">=") and depth == print_depth):
            return False
        if token == "<" and is_in_getline:
            return False
        # awk would split `1e1system` into a number and a call.
        if token[0] in "0123456789." and not re.fullmatch(r"[\d.]+(?:e\d+)?", token):
            return False
        if token[0] == "#" or token == "\\\n" or (token == "\n" and previous_token in (",", "&&", "||", "?", ":")):
            continue
        if token in "([":
            depth += 1
        elif token in ")]":
            depth -= 1
        if token in ("print", "printf"):
            print_depth = depth
        elif token in (";", "}", "\n") and depth == (print_depth or 0):
            print_depth = None
            is_in_getline = False
        is_in_getline |= token == "getline"
        previous_token = token
    return True


def is_jq_filter_safe(program: str) -> bool:
    """Return whether the jq or yq `program` loads no files, evaluates no code and reads no environment variables."""
    return not re.search(_JQ_EXTERNAL_ACCESS, program)


def _is_ambiguous_slash(previous_token: str, rest_of_line: str) -> bool:
    """Return whether a slash could start an awk regex whose quotes or brackets would hide code from the tokenizer."""
    body, closing_slash, _ = rest_of_line.partition("/")
    is_division = re.fullmatch(_AWK_BEFORE_DIVISION, previous_token)
    return bool(closing_slash and not is_division and re.search(r'["#(){};\[\]\\]', body))


def _skip_characters(text: str, position: int, characters: str) -> int:
    """Return the first index from `position` at which `text` has none of `characters`, or its length."""
    while position < len(text) and text[position] in characters:
        position += 1
    return position
