"""Property tests of undo with seeded random input, through the whole engine."""

import random

import pytest

from tests.support.trees import snapshot_tree, write_files
from tests.support.turns import call_bash, call_edit, run_scripted_turn

BYTE_FRAGMENTS = [
    b"\n",
    b"\r\n",
    b"\r",
    b"\xe9",
    b"\xff",
    b"\xef\xbb\xbf",
    b"\x0c",
    "\u2028😀".encode(),
    b"a",
    b" ",
    b"\t",
    b"}\n",
]
FILE_PREFIXES = [b"", b"", b"\xef\xbb\xbf", b"\xff\xfe", b"\0"]


def generate_bytes(rng):
    return b"".join(rng.choice([*BYTE_FRAGMENTS, rng.randbytes(3)]) for _ in range(rng.randrange(30)))


@pytest.mark.parametrize("seed", range(4))
async def test_undo_and_redo_of_edit_restore_arbitrary_bytes(seed, project, model_server, agent_for):
    rng = random.Random(seed)
    files = {
        f"f{index}": rng.choice(FILE_PREFIXES) + generate_bytes(rng) + b"TARGET" + generate_bytes(rng)
        for index in range(40)
    }
    before = snapshot_tree(write_files(project, files))
    agent = await agent_for()
    steps = [call_edit(name, "TARGET", rng.choice(["", "x", "é\n\n", "a\nb"])) for name in files]
    results = await run_scripted_turn(agent, model_server, *steps)
    assert sum(result.status == "ok" for result in results) > 10
    after = snapshot_tree(project)
    await agent.undo()
    assert snapshot_tree(project) == before
    await agent.redo()
    assert snapshot_tree(project) == after


async def test_undo_of_command_restores_arbitrary_bytes(project, model_server, agent_for):
    rng = random.Random(0)
    before = snapshot_tree(
        write_files(project, {f"f{index}": rng.choice(FILE_PREFIXES) + generate_bytes(rng) for index in range(100)})
    )
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, call_bash("for f in f*; do echo x >> $f; done; rm f1*"))
    assert snapshot_tree(project) != before
    await agent.undo()
    assert snapshot_tree(project) == before


@pytest.mark.parametrize("seed", range(4))
async def test_undo_preserves_user_edit_on_other_lines(seed, project, model_server, agent_for):
    rng = random.Random(seed)
    agent_edits = []
    user_edits = {}
    expected_contents = {}
    for file_index in range(40):
        name = f"f{file_index}"
        line_ending = rng.choice(["\n", "\r\n"])
        lines = [f"line {index}.{line_ending}" for index in range(rng.randrange(2, 9))]
        agent_index, user_index = rng.sample(range(len(lines)), 2)
        agent_text = rng.choice(["", "agent\n", f"agent\nline {agent_index}.\nagent\n"])
        user_text = rng.choice(["", f"user{line_ending}", f"user{line_ending}more{line_ending}"])
        write_files(project, {name: "".join(lines)})
        agent_edits.append(call_edit(name, f"line {agent_index}.\n", agent_text))
        user_edits[name] = (lines[user_index].encode(), user_text.encode())
        expected_contents[name] = "".join([*lines[:user_index], user_text, *lines[user_index + 1 :]]).encode()
    agent = await agent_for()
    await run_scripted_turn(agent, model_server, *agent_edits)
    for name, (old_bytes, new_bytes) in user_edits.items():
        (project / name).write_bytes((project / name).read_bytes().replace(old_bytes, new_bytes))
    await agent.undo()
    for name, expected_content in expected_contents.items():
        assert (project / name).read_bytes() == expected_content, name
