"""Random identifiers."""

import os


def create_id(byte_count: int = 6) -> str:
    """Return `byte_count` cryptographically random bytes in hexadecimal."""
    return os.urandom(byte_count).hex()
