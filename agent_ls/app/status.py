"""The state of a session that a frontend displays at all times."""

import contextlib

from msgspec import Struct

from agent_ls.engine.session import Session
from agent_ls.errors import AgentError
from agent_ls.messages import Todo


class Status(Struct, frozen=True):
    """The payload of `agentLs/status`."""

    session: str
    title: str
    model: str | None
    """None until a model is configured."""
    posture: str
    thinking: str | None
    behavior: str
    phase: str
    """Empty between turns."""
    context_tokens: int
    context_window: int | None
    cost: float | None
    busy: bool
    queued: tuple[str, ...]
    todos: tuple[Todo, ...]


async def get_session_status(session: Session) -> Status:
    session.refresh_conversation()
    conversation = session.history.conversation
    model_id = None
    context_window = session.config.settings.context_window
    with contextlib.suppress(AgentError):
        model_id = await session.models.resolve_model_id(conversation.model_id)
        if conversation.messages:  # The lookup may load the price data, which an empty session need not wait for.
            context_window = await session.models.get_context_window(model_id)
    return Status(
        session=session.id,
        title=session.history.get_title() or "",
        model=model_id,
        posture=session.policy.posture,
        thinking=session.models.thinking,
        behavior=session.verification.behavior,
        phase=get_turn_phase(session),
        context_tokens=conversation.token_count,
        context_window=context_window,
        cost=session.history.get_usage().cost,
        busy=session.runner.turn is not None,
        queued=session.runner.message_queue.prompts,
        todos=conversation.todos,
    )


def get_turn_phase(session: Session) -> str:
    """Return one word for what the running turn is doing, or an empty string between turns."""
    if not (turn := session.runner.turn):
        return ""
    if turn.verifier.is_running:
        return "verifying"
    if turn.gates.is_active and session.verification.behavior == "strict":
        return gate_status.phase if (gate_status := turn.gates.status) else "classifying"
    return "working"
