"""Loads external test data from a directory next to the checkout, which may be absent."""

import json
from pathlib import Path

import pytest

SHARED_DIRECTORY = Path(__file__).resolve().parents[3] / "shared"
MISSING_DATA_REASON = "external test data is missing"


def load_shared_cases(name, label="name"):
    """Return a pytest parameter per line of `shared/cases/<name>`, with the field `label` as its id, or one skip."""
    path = SHARED_DIRECTORY / "cases" / name
    if not path.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"{MISSING_DATA_REASON}: {name}"))]
    cases = [json.loads(line) for line in path.read_text().splitlines()]
    return [pytest.param(case, id=case[label]) for case in cases]
