"""The language server frontend, which `agent-ls --stdio` starts."""


def serve() -> int:
    """Serve one editor on stdin and stdout, and return the process's exit code."""
    from agent_ls.app.stdio import ProtocolStreams

    streams = ProtocolStreams()  # This precedes the other imports, because an import may print to stdout.

    import asyncio

    from agent_ls.lsp.handlers import register_all_handlers
    from agent_ls.lsp.server import AgentServer

    try:
        return asyncio.run(AgentServer(register_all_handlers).run(streams))
    finally:
        streams.close()
