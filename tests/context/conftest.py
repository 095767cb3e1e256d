"""Fixtures for the tests of instructions, memory, skills and outlines."""

from pathlib import Path

import pytest


@pytest.fixture
def home(private_state):
    """The test's temporary home directory."""
    Path.home().mkdir(exist_ok=True)
    assert Path.home().is_relative_to(private_state)
    return Path.home()


@pytest.fixture
def user_config_directory(private_state):
    return private_state / "config" / "agent-ls"


@pytest.fixture
def capture_prompt(agent_for, model_server):
    """A function that runs one turn of a new session, and returns its system prompt and its warnings."""

    async def run_first_turn(*root, **options):
        agent = await agent_for(*root, **options)
        model_server.set_replies()
        events = [event async for event in agent.stream("hello")]
        assert events[-1].reason == "done", events[-1]
        warnings = [event.text for event in events if event.type == "notice" and event.level == "warning"]
        return model_server.requests[-1]["messages"][0]["content"], warnings

    return run_first_turn
