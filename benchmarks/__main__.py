"""Runs every benchmark sequentially, and prints its table. Run: python -m benchmarks"""

import shutil
import subprocess
import sys

BENCHMARK_MODULES = (
    "overhead",
    "edits",
    "shell",
    "context",
    "workflows",
    "lsp",
    "lsp_large",
    "acp",
    "terminal",
    "neovim",
    "vscode",
    "wide",
)
REQUIRED_PROGRAMS = {"neovim": "nvim", "vscode": "code-server"}

for module_name in BENCHMARK_MODULES:
    print(f"\n## {module_name}\n", flush=True)
    required_program = REQUIRED_PROGRAMS.get(module_name)
    if required_program and not shutil.which(required_program):
        print(f"Skipped: {required_program} is not on PATH.")
    else:
        subprocess.run([sys.executable, "-m", f"benchmarks.{module_name}"], check=True)
