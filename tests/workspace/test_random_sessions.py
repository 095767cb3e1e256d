"""Seeded sequences of commands, restores and redos, checked against snapshots of the tree."""

import random

import pytest

from tests.support.trees import create_repository, read_contents, run_git, snapshot_tree
from tests.support.turns import call_bash, run_scripted_turn

PATHS = ["a", "b", "d", "d/a", "d/e", "d/e/a", "e", "e/b"]
COMMAND_TEMPLATES = [
    "echo {number} > {path}",
    "echo {number} >> {path}",
    "sed -i 1d {path}",
    "rm -rf {path}",
    "mkdir -p {path}",
    "mv {path} {other_path}",
    "mv {path} spare; mv {other_path} {path}; mv spare {other_path}",
    "cp -a {path} {other_path}",
    "ln -s nowhere/{number} {path}",
    "chmod 750 {path}",
    "git stash -uq",
    "git stash pop -q",
    "git checkout -q .",
]


def generate_command_line(rng):
    templates = rng.choices(COMMAND_TEMPLATES, k=rng.randint(1, 6))
    return "; ".join(
        template.format(number=rng.randrange(99), path=rng.choice(PATHS), other_path=rng.choice(PATHS))
        for template in templates
    )


@pytest.mark.parametrize("seed", range(3))
async def test_every_earlier_state_is_restorable(seed, project, model_server, agent_for):
    create_repository(project, {"a": "1\n2\n", "d/a": "3\n", "d/e/a": "4\n"})
    run_git(project, "config", "user.name", "test")
    run_git(project, "config", "user.email", "test@example.invalid")
    rng = random.Random(seed)
    initial_contents = read_contents(project)
    agent = await agent_for()
    snapshots = {}
    for turn in range(1, 11):
        snapshots[turn] = snapshot_tree(project)
        await run_scripted_turn(agent, model_server, call_bash(generate_command_line(rng)))
        latest_snapshot = snapshot_tree(project)
        target_turn = rng.choice(list(snapshots))
        await agent.restore(target_turn)
        assert snapshot_tree(project) == snapshots[target_turn]
        await agent.redo()
        assert snapshot_tree(project) == latest_snapshot
    await agent.revert()
    assert read_contents(project) == initial_contents
