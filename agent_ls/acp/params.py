"""The params and results that a client sends. Only the fields in use are declared, and others are ignored."""

from typing import Any, Literal

from msgspec import Struct

from agent_ls.app.facade.config import McpSettings
from agent_ls.messages import Json


class ProtocolStruct(Struct, frozen=True, rename="camel"):
    """The base class of the types in this module, whose JSON keys are in camel case."""


class InitializeParams(ProtocolStruct, frozen=True):
    protocol_version: int
    client_capabilities: Json | None = None
    client_info: Json | None = None


class AuthenticateParams(ProtocolStruct, frozen=True):
    method_id: str


class _NameValuePair(ProtocolStruct, frozen=True):
    name: str
    value: str


class McpServer(ProtocolStruct, frozen=True):
    name: str
    command: str | None = None
    args: tuple[str, ...] = ()
    env: tuple[_NameValuePair, ...] = ()
    url: str | None = None
    headers: tuple[_NameValuePair, ...] = ()

    def to_settings(self) -> McpSettings:
        env = {pair.name: pair.value for pair in self.env}
        headers = {pair.name: pair.value for pair in self.headers}
        return McpSettings(self.command, self.args, env, self.url, headers)


class NewSessionParams(ProtocolStruct, frozen=True, kw_only=True):
    cwd: str
    mcp_servers: tuple[McpServer, ...] | None = None


class OpenSessionParams(NewSessionParams, frozen=True, kw_only=True):
    session_id: str


class ListSessionsParams(ProtocolStruct, frozen=True):
    cwd: str | None = None
    cursor: str | None = None


class SessionParams(ProtocolStruct, frozen=True):
    session_id: str


class SetTitleParams(SessionParams, frozen=True):
    title: str


class SetModeParams(SessionParams, frozen=True):
    mode_id: str


class SetConfigOptionParams(SessionParams, frozen=True):
    config_id: str
    value: str


class _TaggedBlock(ProtocolStruct, frozen=True, tag_field="type"):
    """A content block, discriminated by its `type` field."""


class TextBlock(_TaggedBlock, frozen=True, tag="text"):
    text: str


class ImageBlock(_TaggedBlock, frozen=True, tag="image"):
    data: str
    mime_type: str


class LinkBlock(_TaggedBlock, frozen=True, tag="resource_link"):
    uri: str


class Resource(ProtocolStruct, frozen=True):
    uri: str
    text: str | None = None
    blob: str = ""
    mime_type: str | None = None


class ResourceBlock(_TaggedBlock, frozen=True, tag="resource"):
    resource: Resource


ContentBlock = TextBlock | ImageBlock | LinkBlock | ResourceBlock


class PromptParams(SessionParams, frozen=True):
    prompt: tuple[ContentBlock, ...]


class _PermissionOutcome(ProtocolStruct, frozen=True):
    outcome: Literal["selected", "cancelled"]
    option_id: str = ""


class PermissionResult(ProtocolStruct, frozen=True):
    outcome: _PermissionOutcome


class ElicitationResult(ProtocolStruct, frozen=True):
    action: str
    content: dict[str, Any] | None = None


class ReadFileResult(ProtocolStruct, frozen=True):
    content: str
