"""Slash commands for instructions, memory and skills: /init, /remember, /memory, /skills, and one for each skill."""

import json
from collections.abc import Callable
from functools import partial

from agent_ls.app.slash_commands.base import CommandContext, SlashCommand
from agent_ls.context.memory import MemoryNote
from agent_ls.context.skills import Skill
from agent_ls.engine.session import Session
from agent_ls.engine.turn import Turn
from agent_ls.errors import AgentError, UsageError
from agent_ls.events import Text, TurnEnded
from agent_ls.frontend import Excerpt, TurnResult
from agent_ls.ids import create_id
from agent_ls.text import format_code_block, to_one_line, to_valid_unicode
from agent_ls.workspace.changes.staging import StagingArea
from agent_ls.workspace.files import Change

_INIT_PROMPT = """\
Write AGENTS.md in the workspace root: what a capable engineer who is new here needs before changing anything. \
If it exists, keep what is right and improve the rest.

First read the README, the build and CI files, a few typical sources and tests, and any rules for other tools \
(CLAUDE.md, .cursor/rules, .cursorrules, .github/copilot-instructions.md). Then write, in under 60 lines:
- the exact commands to set up, build, lint and test, and how to run one test;
- the layout and design, as far as file names do not show them;
- conventions that differ from the language's usual ones, and traps.
It is sent with every request, so leave out general advice and whatever you did not see here. Change no other file.

{detected} End your reply by proposing the checks that should pass after every change, quickest first, \
as a `checks = [...]` line for the user to put at the top of agent-ls.toml, followed by `agent-ls trust`. \
You cannot write that file. Say which of the commands you ran."""
_MAX_SKILL_CACHE_AGE_SECONDS = 2
"""Short enough to notice a new skill, but completion lists the commands at every keystroke."""


async def _write_instructions(context: CommandContext, arguments: str) -> TurnResult:
    from agent_ls.context.check_detection import detect_checks

    if context.session.policy.posture == "plan":
        raise UsageError(
            "/init writes AGENTS.md, and the plan posture is read-only.", fix="Leave it with /build first."
        )
    checks = detect_checks(context.session.config.root)
    detected = f"The project's files suggest `checks = {json.dumps(checks)}`." if checks else "I detected no checks."
    return await _run_with_instructions(context, "init", arguments, _INIT_PROMPT.format(detected=detected))


async def _run_with_instructions(context: CommandContext, name: str, arguments: str, instructions: str) -> TurnResult:
    """Run the command as a prompt with `instructions` attached. History then shows, and can resend, what was typed."""
    attachments = [Excerpt(f"What /{name} asks", instructions), *context.attachments]
    return await context.session.run_prompt(f"/{name} {arguments}".strip(), attachments)


async def _save_memory(context: CommandContext, arguments: str) -> TurnResult:
    session = context.session
    project_context = session.environment.project_context
    is_user_level = arguments.split()[:1] == ["--user"]
    fact = to_valid_unicode(arguments.strip().removeprefix("--user") if is_user_level else arguments).strip()
    if not fact:
        raise UsageError("Say what to remember, as in `/remember The staging database is read-only`.")
    if session.environment.redact_secrets(fact) != fact:
        raise UsageError(
            "That holds one of your keys, and memory is plain text that is sent to models.", fix="Leave it out."
        )
    path = project_context.memory.choose_note_path(fact, user_level=is_user_level)
    name = project_context.file_reader.get_display_path(path)
    return await _change_memory(
        session,
        f"/remember {arguments}",
        lambda staging: staging.create_file(path, f"{fact}\n"),
        note=f"[The user saved this in {name}: {fact}]",
        answer=f"Saved in `{name}`.",
    )


async def _manage_memory(context: CommandContext, arguments: str) -> str | TurnResult:
    """List the memory notes, show the one named in `arguments`, or delete it after the word `forget`."""
    session = context.session
    memory = session.environment.project_context.memory
    get_name = session.environment.project_context.file_reader.get_display_path
    notes = memory.load_notes()
    if not arguments:
        lines = (f"- `{get_name(note.path)}`: {note.summary}" for note in notes)
        return "\n".join(lines) or "Nothing is remembered yet. `/remember FACT` saves something."
    action, _, note_name = arguments.partition(" ")
    if action != "forget" or not note_name:
        return format_code_block(_find_note(session, notes, arguments).text, "markdown")
    note = _find_note(session, notes, note_name.strip())
    path = memory.get_removable_path(note)
    return await _change_memory(
        session,
        f"/memory {arguments}",
        lambda staging: staging.delete_file(path),
        note=f"[The user removed {get_name(note.path)}. Disregard it.]",
        answer=f"Removed `{get_name(note.path)}`, which said:\n\n{format_code_block(note.text, 'markdown')}",
    )


def _find_note(session: Session, notes: list[MemoryNote], name: str) -> MemoryNote:
    """Return the one note whose stem, file name or path is `name`."""
    get_name = session.environment.project_context.file_reader.get_display_path
    matches = [note for note in notes if name in (note.path.stem, note.path.name, get_name(note.path))]
    if len(matches) > 1:
        raise UsageError(f"Give the whole path: {' or '.join(get_name(note.path) for note in matches)}.")
    if not matches:
        raise AgentError(f"There is no note named {name}.", fix="/memory lists them.")
    return matches[0]


async def _change_memory(
    session: Session, prompt: str, stage_change: Callable[[StagingArea], None], *, note: str, answer: str
) -> TurnResult:
    """Commit a change to a memory file as a turn without a model, so that it can be undone.

    The model receives `note`, because the index in its system prompt is fixed. The user receives `answer`.
    """

    def plan_changes() -> list[Change]:
        staging = StagingArea(session.workspace.files)
        stage_change(staging)
        return staging.build_changes()

    async def commit_change(turn: Turn) -> TurnEnded:
        try:
            await session.workspace.commit_changes(turn.id, plan_changes)
        except OSError as error:
            raise AgentError(
                f"Cannot change {error.filename}: {error.strerror}.", fix="Check that directory."
            ) from None
        session.runner.notify_model(session.environment.redact_secrets(note))
        turn.state.emit(Text(create_id(), answer))
        return TurnEnded("done", answer)

    return await session.runner.run_turn(prompt, commit_change, needs_model=False)


async def _list_skills(context: CommandContext, arguments: str) -> str:
    project_context = context.session.environment.project_context
    skills = project_context.skills
    skills.invalidate_cache()
    lines = [
        f"- `{'/' if skill.is_user_invocable else ''}{skill.name}` ({skills.get_origin(skill)}): "
        f"{to_one_line(skill.description)}"
        for skill in skills.skills_by_name.values()
    ]
    return "\n\n".join(["\n".join(lines), *project_context.pop_warnings()])


async def _run_skill(skill: Skill, context: CommandContext, arguments: str) -> TurnResult:
    instructions = str(context.session.environment.project_context.skills.load_content(skill, arguments))
    return await _run_with_instructions(context, skill.name, arguments, instructions)


def build_skill_commands(session: Session) -> dict[str, SlashCommand]:
    """Return a command for each skill that the user may invoke."""
    skills = session.environment.project_context.skills
    skills.invalidate_cache(min_age_seconds=_MAX_SKILL_CACHE_AGE_SECONDS)
    return {
        skill.name: SlashCommand("[REQUEST]", to_one_line(skill.description, 80), partial(_run_skill, skill))
        for skill in skills.skills_by_name.values()
        if skill.is_user_invocable
    }


COMMANDS = {
    "init": SlashCommand("[WISHES]", "Write AGENTS.md and propose checks", _write_instructions),
    "remember": SlashCommand("[--user] FACT", "Keep a fact for later sessions", _save_memory),
    "memory": SlashCommand(
        "[[forget] NAME]", "List, show or remove what is remembered", _manage_memory, is_instant=True
    ),
    "skills": SlashCommand("", "List the skills", _list_skills, is_instant=True),
}
