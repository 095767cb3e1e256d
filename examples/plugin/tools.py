from agent_ls import Root


def find_todos(root: Root, marker: str = "TODO") -> list[str]:
    """List the lines of the project's Python files that hold a marker."""
    return [
        f"{path.relative_to(root)}:{number}: {line.strip()}"
        for path in sorted(root.rglob("*.py"))
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1)
        if marker in line
    ]
