"""Glob syntax, its dialects and its limits, and the rules and secret patterns that use it."""

import re
import subprocess
import sys

import pytest

from agent_ls.config import load_config
from agent_ls.errors import AgentError, UsageError
from agent_ls.globs import GlobError, compile_globs, expand_braces, translate_name_glob
from agent_ls.policy import Policy
from agent_ls.policy.secrets import SecretFileMatcher
from agent_ls.workspace.search.listing import compile_search_glob

DIALECTS = ["narrow", "wide", "search"]


def get_read_verdict(project, name, **permissions):
    policy = Policy(load_config(project, {"permissions": permissions}), lambda: False)
    return policy.evaluate_paths("read", [project / name], write=False).verdict


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.py", ".hidden.py", True),
        ("*.py", "src/a.py", False),
        ("*.py", "a.PY", False),
        ("a?c", "a\nc", True),
        ("a?c", "a/c", False),
        ("**/a", "a", True),
        ("**/a", "x/../.y/a", True),
        ("*/a", "../a", True),
        ("{src/a,lib}/x.py", "src/a/x.py", True),
        ("{a,{b,c}}.py", "c.py", True),
        ("${a,b}.tsx", "$a.tsx", True),
        ("{1..3}", "2", False),
        ("[id]/v[12]", "[id]/v2", True),
        ("[[...slug]]", "[[...slug]]", True),
        ("[!a-c]", "b", False),
        ("*(group)", "x(group)", True),
        ("!a|b", "!a|b", True),
        (r"\*\[a]\{a,b}", "*[a]{a,b}", True),
        (r"\*", "a", False),
        ("a\\", "a\\", True),
    ],
)
def test_syntax_shared_by_all_dialects(pattern, path, expected, dialect):
    assert compile_globs([pattern], dialect)(path) is expected


@pytest.mark.parametrize(
    ("pattern", "path", "expected_dialects"),
    [
        ("docs/**", "docs", ["narrow", "wide"]),
        ("{{name}}/a", "{{name}}/a", ["narrow", "wide"]),
        ("[*]", "[id]", ["narrow", "wide"]),
        ("a[!x]b", "a/b", ["wide"]),
        ("{a/b,c}", "{a/b,c}", ["wide"]),
        ("*.{py}", "a.py", ["search"]),
        ("src/**.py", "src/a/b.py", ["search"]),
        ("[[]id[]]", "[id]", ["search"]),
    ],
)
def test_ambiguous_syntax_depends_on_dialect(pattern, path, expected_dialects):
    assert [dialect for dialect in DIALECTS if compile_globs([pattern], dialect)(path)] == expected_dialects


def test_options_ignore_case_and_match_descendants():
    matches = compile_globs(["docs"], "wide", ignore_case=True, match_descendants=True)
    assert [matches(path) for path in ("DOCS", "docs/a/b", "docs-old")] == [True, True, False]


def test_empty_pattern_list_matches_nothing():
    assert not compile_globs([], "narrow")("a")


def test_expand_braces_keeps_escapes():
    assert expand_braces(r"{a/b,c}\*") == [r"a/b\*", r"c\*"]


def test_name_regex_can_be_embedded_in_another_regex():
    regex = re.compile(f"{translate_name_glob('*.{pem,key}')}|other", re.IGNORECASE)
    assert [bool(regex.fullmatch(name)) for name in ("a.KEY", "other", "a.keys")] == [True, True, False]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("[z-a]", "reversed range z-a"),
        ("{a,b}" * 40, "more than 256 alternatives"),
        ("{,}" * 40, "more than 256 alternatives"),
        ("{a," * 2000 + "}" * 2000, "more than 256 alternatives"),
        ("*[a]" * 4, "more than 3 `\\*`"),
        ("[!a]" * 9, "more than"),
    ],
    ids=["range", "product", "empty-product", "nesting", "stars", "classes"],
)
def test_invalid_or_expensive_pattern_raises(pattern, message, dialect):
    with pytest.raises(GlobError, match=message):
        compile_globs([pattern], dialect)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(("pattern", "path"), [("*a" * 30 + "b", "a" * 250), ("**/a/" * 30 + "b", "a/" * 250 + "a")])
def test_many_wildcards_do_not_backtrack_exponentially(pattern, path, dialect):
    assert not compile_globs([pattern], dialect)(path)


@pytest.mark.parametrize(
    ("name", "expected"), [("src/a/x.py", "deny"), ("lib/x.py", "deny"), ("LIB/x.py", "deny"), ("src/x.py", "allow")]
)
def test_deny_rule_with_slash_in_braces_denies_each_alternative(name, expected, project):
    assert get_read_verdict(project, name, deny=["read({src/a,lib}/x.py)"]) == expected


def test_deny_rule_anchors_each_alternative(project):
    assert get_read_verdict(project, "../outside/a", deny=["read({../outside,lib}/a)"]) == "deny"


@pytest.mark.parametrize(("name", "expected"), [("a/.env", "ask"), ("b/.env", "allow")])
def test_only_alternative_that_names_secret_allows_it(name, expected, project):
    assert get_read_verdict(project, name, allow=["read({a/**,b/.env})"]) == expected


def test_secret_pattern_with_slash_in_braces_matches_each_alternative(project):
    secrets = SecretFileMatcher(["{a/x.txt,b/y.txt}"])
    assert [secrets.matches(project / name) for name in ("a/x.txt", "b/y.txt", "a/y.txt")] == [True, True, False]


@pytest.mark.parametrize("permissions", [{"deny": [f"read({'{a,b}' * 9})"]}, {"secrets": ["{a,b}" * 9]}])
def test_pattern_over_limit_is_usage_error(permissions, project):
    with pytest.raises(UsageError, match="more than 256 alternatives"):
        get_read_verdict(project, "a", **permissions)


def test_search_pattern_with_unclosed_brace_raises():
    with pytest.raises(AgentError, match="unclosed brace"):
        compile_search_glob("*.{ts,tsx")


def test_plain_rules_do_not_import_wcmatch_until_matched():
    script = (
        "import sys; from agent_ls.policy.rules import Rule; from agent_ls.policy.secrets import SecretFileMatcher;"
        "Rule('read(docs/**)', '/', is_allow_rule=False); SecretFileMatcher(['*.tfvars']); "
        "print('wcmatch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
