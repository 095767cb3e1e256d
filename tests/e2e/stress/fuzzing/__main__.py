"""Runs one fuzz target: `python -m tests.e2e.stress.fuzzing TARGET OUTPUT_DIRECTORY [LIBFUZZER_OPTION...]`.

A target is a module in this package that defines `SEED_INPUTS`, `DICTIONARY_TOKENS` and `check_input(data)`. The corpus
and any failing input are written to OUTPUT_DIRECTORY.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

import atheris

INSTRUMENTED_PACKAGES = {"patches": "agent_ls.edits", "streams": "agent_ls.providers", "shell": "agent_ls.policy"}
"""For each target, the package whose coverage guides the fuzzer."""


def format_dictionary_entry(token):
    """Return the line for `token` in a libFuzzer dictionary, with every byte escaped."""
    escaped_token = "".join(f"\\x{byte:02x}" for byte in token.encode())
    return f'"{escaped_token}"\n'


def main(target_name, output_directory, *libfuzzer_options):
    with atheris.instrument_imports(include=[INSTRUMENTED_PACKAGES[target_name]]):
        target = import_module(f"{__package__}.{target_name}")
    corpus_directory = Path(output_directory, "corpus")
    corpus_directory.mkdir(parents=True, exist_ok=True)
    for index, seed_input in enumerate(target.SEED_INPUTS):
        (corpus_directory / f"seed-{index}").write_bytes(seed_input)
    Path(output_directory, "dictionary").write_text("".join(map(format_dictionary_entry, target.DICTIONARY_TOKENS)))
    os.chdir(output_directory)
    arguments = [target_name, "corpus", "-dict=dictionary", "-max_len=4000", "-timeout=60", *libfuzzer_options]
    atheris.Setup(arguments, target.check_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
