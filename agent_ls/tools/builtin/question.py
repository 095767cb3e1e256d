"""The `question` tool: asks the user. It is offered only if the frontend can display questions."""

from agent_ls.events import Option, Question
from agent_ls.tools.base import Tool, ToolArguments, ToolCallOutput, ToolContext, ToolError, is_always_read_only


class QuestionArguments(ToolArguments, frozen=True):
    question: str
    options: tuple[str, ...] = ()


async def _ask_question(arguments: QuestionArguments, context: ToolContext) -> ToolCallOutput:
    """Ask the user `question` and return the answer, or advice on how to proceed if there is none."""
    if not arguments.question.strip():
        raise ToolError("The argument question is empty. Pass the text to ask the user.")
    await context.authorize(context.policy.evaluate_tool("question"), arguments.question)
    options = tuple(map(Option, dict.fromkeys(arguments.options)))
    answer = await context.ask_user(Question(context.call_id, "", "question", arguments.question, options))
    return ToolCallOutput(
        answer or "The user gave no answer. Decide and say what you assumed, or stop and ask in your reply."
    )


TOOL = Tool(
    name="question",
    description="Ask the user, if a wrong guess would be costly.",
    arguments_type=QuestionArguments,
    run=_ask_question,
    is_read_only=is_always_read_only,
)
