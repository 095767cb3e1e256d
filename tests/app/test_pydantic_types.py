"""pydantic models as the parameters of an SDK tool, and as `output_schema`."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field, field_validator

from agent_ls import Root, UsageError
from tests.support.model_server import call_tool
from tests.support.turns import run_scripted_turn


class Ticket(BaseModel):
    title: str
    priority: int = Field(default=3, ge=1, description="1 is the highest")


def get_tool_schema(model_server, name):
    tools = model_server.requests[-1]["tools"]
    return next(tool["function"]["parameters"] for tool in tools if tool["function"]["name"] == name)


async def test_tool_receives_and_returns_models(agent_for, model_server):
    received = []

    def file_tickets(ticket: Ticket, related: list[Ticket] | None = None):
        received.append((ticket, related))
        return {"filed": ticket}

    agent = await agent_for()
    agent.tool(file_tickets, read_only=True)
    call = call_tool("file_tickets", ticket={"title": "Crash"}, related=[{"title": "Hang", "priority": "1"}])
    [result] = await run_scripted_turn(agent, model_server, call)
    assert received == [(Ticket(title="Crash"), [Ticket(title="Hang", priority=1)])]
    assert (result.status, result.output) == ("ok", '{"filed":{"title":"Crash","priority":3}}')
    schema = get_tool_schema(model_server, "file_tickets")
    assert schema["required"] == ["ticket"]
    assert "1 is the highest" in str(schema)


async def test_invalid_argument_is_reported_with_its_path_and_the_tool_does_not_run(agent_for, model_server):
    received = []

    def file_ticket(ticket: Ticket):
        received.append(ticket)

    agent = await agent_for()
    agent.tool(file_ticket, read_only=True)
    invalid_call = call_tool("file_ticket", ticket={"title": "Crash", "priority": 0}, unknown=1)
    [result] = await run_scripted_turn(agent, model_server, invalid_call)
    assert (result.status, received) == ("error", [])
    assert "`ticket.priority`" in result.output
    assert "`unknown`" in result.output


async def test_parameter_names_that_pydantic_reserves_and_field_annotations(agent_for, model_server, project):
    def export(root: Root, schema: str, _depth: Annotated[int, Field(description="Levels")], model_config=""):
        return [str(root), schema, _depth, model_config]

    agent = await agent_for()
    agent.tool(export, read_only=True)
    [result] = await run_scripted_turn(agent, model_server, call_tool("export", schema="s", _depth=2, model_config="c"))
    assert result.output == f'["{project}","s",2,"c"]'
    properties = get_tool_schema(model_server, "export")["properties"]
    assert list(properties) == ["schema", "_depth", "model_config"]
    assert properties["_depth"] == {"description": "Levels", "type": "integer"}


class Triage(BaseModel):
    tickets: list[Ticket]

    @field_validator("tickets")
    @classmethod
    def reject_duplicates(cls, tickets):
        if len({ticket.title for ticket in tickets}) < len(tickets):
            raise ValueError("titles must be unique")
        return tickets


async def test_output_schema_enforces_the_schema_and_validators_of_a_model(agent_for, model_server):
    crash = {"title": "Crash"}
    answers = [[{"title": 1}], [crash, crash], [crash]]
    model_server.set_replies(*(call_tool("answer", tickets=tickets) for tickets in answers))
    result = await (await agent_for()).workflow("turn", "Triage", output_schema=Triage)
    assert Triage.model_validate_json(result.text) == Triage(tickets=[Ticket(title="Crash")])
    schema_error, validator_error = model_server.tool_results
    assert "$.tickets[0].title" in schema_error
    assert "titles must be unique" in validator_error


@pytest.mark.parametrize("output_schema", [int, Triage(tickets=[]), "{}"])
async def test_output_schema_of_another_type_is_rejected_before_any_request(agent_for, model_server, output_schema):
    with pytest.raises(UsageError, match="Invalid output_schema"):
        await (await agent_for()).workflow("turn", "Triage", output_schema=output_schema)
    assert model_server.requests == []
