"""Slash commands that choose the model, the provider and the permission mode."""

from functools import partial

from agent_ls.app.settings import apply_choices, get_current_model_id, get_default_model_id, list_choices
from agent_ls.app.slash_commands.base import CommandContext, SlashCommand
from agent_ls.engine.session import Session
from agent_ls.errors import UsageError
from agent_ls.frontend import TurnResult


async def _describe_settings(session: Session, advice: str | None = None) -> str:
    model_id = await get_current_model_id(session) or "not chosen yet"
    thinking = session.models.thinking or "at its default"
    return f"Model {model_id}, thinking {thinking}, posture {session.policy.posture}. {advice or ''}".rstrip()


async def _pick_value(context: CommandContext, setting: str) -> str | None:
    """Let the user pick a value of `setting`. Return None if the frontend cannot ask or the user dismisses it."""
    if not context.session.frontend.ask:
        return None
    return await context.ask_user(f"Choose the {setting}", await list_choices(context.session, setting))


async def _change_setting(setting: str, context: CommandContext, arguments: str) -> str:
    """Set `setting` to `arguments` or to the user's pick, if there is either, and describe the settings."""
    value = arguments or await _pick_value(context, setting)
    advice = await apply_choices(context.session, **{setting: value}) if value else None
    return await _describe_settings(context.session, advice)


async def _switch_provider(context: CommandContext, arguments: str) -> str:
    """Select the default model of a provider, connecting it first if it has no key."""
    session = context.session
    options = await list_choices(session, "provider")
    if not (provider := arguments or await _pick_value(context, "provider")):
        names = ", ".join(option.value for option in options)
        return f"{await _describe_settings(session)}\n\nThe providers are: {names}."
    if not any(option.value == provider and (option.detail or option.current) for option in options):
        return await _connect_provider(context, provider)
    advice = await apply_choices(session, model=await get_default_model_id(session, provider))
    return await _describe_settings(session, advice)


async def _connect_provider(context: CommandContext, arguments: str) -> str:
    """Ask for the URL and the key that a provider needs, and connect to it."""
    from agent_ls.app.connect import connect_provider
    from agent_ls.providers.auth.keys import find_key
    from agent_ls.providers.catalog.endpoint import get_provider_spec

    config = context.session.config
    if len(arguments.split()) > 1:
        raise UsageError("Give /connect only the provider's name. A key must not go into a message.")
    if not (provider := arguments or await _pick_value(context, "provider")):
        return "Nothing was connected. Use `/connect PROVIDER`, or run `agent-ls connect` in a terminal."
    spec = get_provider_spec(provider, config)
    base_url = None
    if not (spec.base_url or config.settings.base_url):
        question = f"The address of {provider}, such as http://localhost:8000/v1"
        base_url = await context.ask_user(question, kind="question")
    key = None if spec.local_server else await context.ask_user(f"The key for {provider}", kind="secret")
    if not (key or base_url or spec.local_server or find_key(provider, config)):
        return f"No key was given. Run `agent-ls connect {provider}` in a terminal."
    return await connect_provider(context.session, provider, key, base_url, None)


async def _enter_plan_mode(context: CommandContext, arguments: str) -> str | TurnResult:
    await apply_choices(context.session, posture="plan")
    if not arguments:
        return "Planning: the workspace is read-only until /build."
    return await context.session.run_prompt(arguments, context.attachments)


async def _leave_plan_mode(context: CommandContext, arguments: str) -> str | TurnResult:
    """Restore the permission mode from before `/plan`, and run `arguments` or else the plan, if there is one."""
    session = context.session
    session.refresh_conversation()
    has_plan = session.policy.posture == "plan" and bool(session.history.conversation.messages)
    if session.policy.posture == "plan":
        await apply_choices(session, posture=session.posture_before_plan)
    if has_plan:  # The user has read the plan and approved it, so `strict` needs no todo list.
        session.verification.set_plan_waived(True)
    if not (arguments or has_plan):
        return await _describe_settings(session)
    return await session.run_prompt(arguments or "Carry out the plan.", context.attachments)


async def _enter_full_mode(context: CommandContext, arguments: str) -> str:
    if arguments:
        raise UsageError("/yolo takes no argument.", fix="/posture ask turns it off again.")
    return await _change_setting("posture", context, "full")


def _build_setting_command(setting: str, usage: str, description: str) -> SlashCommand:
    handler = partial(_change_setting, setting)
    return SlashCommand(usage, description, handler, "session_setting", is_instant=True, choice_setting=setting)


COMMANDS = {
    "model": _build_setting_command("model", "[PROVIDER/NAME]", "Show or change the model"),
    "provider": SlashCommand(
        "[NAME]", "Switch to another provider's model", _switch_provider, "provider", choice_setting="provider"
    ),
    "connect": SlashCommand("[PROVIDER]", "Add a provider's key", _connect_provider, "key", choice_setting="provider"),
    "thinking": _build_setting_command("thinking", "[default|off|low|medium|high|max]", "Set the reasoning effort"),
    "posture": _build_setting_command("posture", "[plan|ask|auto|full]", "Set what needs approval"),
    "plan": SlashCommand("[REQUEST]", "Investigate and plan, changing nothing", _enter_plan_mode),
    "build": SlashCommand("[REQUEST]", "Leave planning, and carry out the plan", _leave_plan_mode),
    "yolo": SlashCommand("", "Never ask: the full posture", _enter_full_mode, "session_setting", is_instant=True),
}
