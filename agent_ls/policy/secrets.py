"""Recognizes the files that contain credentials."""

import os
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path

from agent_ls.globs import PathMatcher, compile_globs, expand_braces
from agent_ls.policy.patterns import normalize_unicode, validate_pattern

_BUILT_IN_NAME_PATTERNS = (
    *(".env", ".env.*", "*.env", ".envrc", ".dev.vars"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks"),
    *(".netrc", ".pgpass", ".pypirc", ".git-credentials"),
)
_BUILT_IN_PATH_PATTERNS = (
    *(".ssh", ".gnupg", ".aws", ".azure", "~/.kube", "~/.docker", "~/.npmrc", "~/.config/gcloud", "~/.config/gh"),
    "/proc/**/environ",
)
_TEMPLATE_WORDS = frozenset({"example", "sample", "template", "tmpl", "dist", "defaults", "schema"})
_MAX_PEM_BYTES = 1 << 20


class SecretFileMatcher:
    """Tests paths against the built-in secret patterns and the user's.

    A pattern without a slash matches a name at any depth, and one with a slash matches the end of a path.
    """

    def __init__(self, user_patterns: Iterable[str] = ()) -> None:
        """Raises `UsageError` if one of `user_patterns` is invalid."""
        variants: list[str] = []
        for pattern in user_patterns:
            validate_pattern(pattern, "wide")
            # An alternative may start with `~` or contain a slash, so each one is also a separate pattern.
            variants += dict.fromkeys([pattern, *filter(None, expand_braces(pattern))])
        self.patterns = (*_BUILT_IN_NAME_PATTERNS, *variants)
        """These select only candidates: `matches` exempts templates, certificates and directories named `.env`."""
        self._suffix_patterns = [
            normalize_unicode(os.path.expanduser(pattern)).removeprefix("./").removeprefix("**/").strip("/")
            for pattern in (*_BUILT_IN_PATH_PATTERNS, *variants)
        ]
        # A search tests every file in a directory, so the result of the slow matcher is cached for the directory.
        self._is_secret_directory = lru_cache(maxsize=256)(lambda directory: self._suffix_matcher(directory))

    def matches(self, path: Path | str) -> bool:
        """Return whether `path` is a secret file or is in a secret directory. Symlinks are not resolved."""
        path = os.fspath(path)
        normalized_path = normalize_unicode(path).lower()
        directory, _, name = normalized_path.rpartition("/")
        if self._is_secret_directory(directory):
            return True
        if self._last_segment_matcher(name) and self._suffix_matcher(normalized_path):
            return True
        if not self._built_in_name_matcher(name) or os.path.isdir(path):
            return False
        if name.endswith(".pem"):
            return not _is_public_pem(path)
        return _TEMPLATE_WORDS.isdisjoint(name.split("."))

    @cached_property
    def _built_in_name_matcher(self) -> PathMatcher:
        return compile_globs(_BUILT_IN_NAME_PATTERNS, "wide")

    @cached_property
    def _last_segment_matcher(self) -> PathMatcher:
        """A fast prefilter for `_suffix_matcher`, which tests only the file name."""
        return compile_globs(map(os.path.basename, self._suffix_patterns), "wide", ignore_case=True)

    @cached_property
    def _suffix_matcher(self) -> PathMatcher:
        """Matches a path that ends with one of the suffix patterns, and every path under it."""
        globs = (f"**/{pattern}" for pattern in self._suffix_patterns if pattern)
        return compile_globs(globs, "wide", ignore_case=True, match_descendants=True)


def _is_public_pem(path: str) -> bool:
    """Return whether the PEM file `path` contains a certificate or a public key, and no private key.

    Hiding a public bundle such as `cacert.pem` would break every HTTPS client in a virtualenv.
    """
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            content = file.read(_MAX_PEM_BYTES)
    except OSError:
        return False
    return b"PRIVATE KEY" not in content and (b"BEGIN CERTIFICATE" in content or b"PUBLIC KEY" in content)
