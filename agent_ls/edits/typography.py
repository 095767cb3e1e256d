"""Normalizes typographic quotes, dashes and spaces, which models and word processors exchange with ASCII ones."""

_ASCII_BY_VARIANT = {
    variant: ascii_character
    for ascii_character, variants in {
        "'": "\u2018\u2019\u201a\u201b",
        '"': "\u201c\u201d\u201e\u201f",
        "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2212",
        " ": "\u00a0\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u202f\u205f\u3000",
    }.items()
    for variant in variants
}


def normalize_typography(text: str) -> str:
    """Return `text` with each typographic character replaced by its ASCII equivalent. Offsets are preserved."""
    if not text.isascii():
        # On a large text this is many times faster than `translate`.
        for variant, ascii_character in _ASCII_BY_VARIANT.items():
            if variant in text:
                text = text.replace(variant, ascii_character)
    return text


def build_typography_table(expected: str, actual: str) -> dict[int, str]:
    """Return a `str.translate` table that converts the typographic characters in `expected` to ASCII.

    The table is empty if `actual`, the matching text in the file, has typographic characters itself.
    """
    if expected.isascii() or normalize_typography(actual) != actual:
        return {}
    return {
        ord(variant): ascii_character for variant, ascii_character in _ASCII_BY_VARIANT.items() if variant in expected
    }
