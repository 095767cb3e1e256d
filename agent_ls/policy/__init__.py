"""Decides whether a tool call is allowed, needs approval or is denied. It neither prompts nor runs the call."""

from agent_ls.policy.decision import Decision
from agent_ls.policy.policy import Policy

__all__ = ["Decision", "Policy"]
