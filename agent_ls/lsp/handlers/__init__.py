"""Handlers of the LSP methods that need the engine. Each module registers its own in `register_handlers`."""

from agent_ls.lsp.server import AgentServer


def register_all_handlers(server: AgentServer) -> None:
    """Import the handler modules, which loads the engine, and register their methods on `server`."""
    from agent_ls.lsp.handlers import code_actions, code_lens, commands, completion, custom_requests, hover, workspace

    for module in (code_actions, code_lens, commands, completion, custom_requests, hover, workspace):
        module.register_handlers(server)
