"""`agent-ls models`: lists the providers' models, with their context windows and prices."""

import argparse
import asyncio
import json
import sys

from agent_ls.config import Config
from agent_ls.errors import AgentError
from agent_ls.messages import Json
from agent_ls.providers.catalog.specs import EMBEDDED_PROVIDER


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "provider", nargs="?", help="the provider (default: the configured one, and all that have a key)"
    )
    parser.add_argument("--base-url", metavar="URL", help="override the provider's base URL")
    parser.add_argument("--offline", action="store_true", help="list the known models without contacting the provider")
    parser.add_argument("--json", action="store_true", help="print a JSON array")


def run_command(args: argparse.Namespace, config: Config) -> int:
    rows = asyncio.run(_list_rows(args.provider, config, offline=args.offline))
    if args.json:
        print(json.dumps(rows))
        return 0
    id_width = max((len(row["id"]) for row in rows), default=0)
    for row in rows:
        window = f"{row['context_window']:,} tokens" if row["context_window"] else ""
        price = "" if row["input"] is None else f"${row['input']:g} in, ${row['output']:g} out per million tokens"
        print(f"{row['id']:{id_width}}  {window:>16}  {price}".rstrip())
    return 0


async def _list_rows(provider: str | None, config: Config, *, offline: bool) -> list[Json]:
    from agent_ls.providers.factory import find_local_server_model, get_active_providers, scope_config_to_provider

    providers = [provider] if provider else get_active_providers(config)
    if not providers and not offline and (local_model_id := await find_local_server_model(config)):
        providers = [local_model_id.partition("/")[0]]
    if not providers:
        print("No provider is configured, so the default models are listed. Run `agent-ls connect`.", file=sys.stderr)
        return await _list_default_rows(config)
    listings = (
        _list_provider_rows(name, scope_config_to_provider(name, config), offline=offline) for name in providers
    )
    return [row for rows in await asyncio.gather(*listings) for row in rows]


async def _list_default_rows(config: Config) -> list[Json]:
    from agent_ls.providers.catalog.specs import PROVIDERS

    pairs = [
        (provider, name)
        for provider, spec in PROVIDERS.items()
        for name in (spec.default_model, spec.small_model)
        if name
    ]
    return [
        *(_build_row(*pair, None, config, "offline") for pair in pairs),
        *await _list_provider_rows(EMBEDDED_PROVIDER, config, offline=True),
    ]


async def _list_provider_rows(provider: str, config: Config, *, offline: bool) -> list[Json]:
    """Return a row for each model of `provider`. If the request fails, fall back to the offline list."""
    from agent_ls.providers.factory import list_provider_models

    try:
        models = await list_provider_models(provider, config, offline=offline)
    except AgentError as error:
        if offline or not (rows := await _list_provider_rows(provider, config, offline=True)):
            raise
        print(f"{error} This is the offline list.", file=sys.stderr)
        return rows
    source = "offline" if offline else "live"
    return [_build_row(provider, model.name, model.context_window, config, source) for model in models]


def _build_row(provider: str, name: str, window: int | None, config: Config, source: str) -> Json:
    from agent_ls.providers.catalog.endpoint import resolve_model_endpoint
    from agent_ls.providers.pricing.prices import find_window_and_rates

    if provider == EMBEDDED_PROVIDER:
        return {"id": f"{provider}/{name}", "context_window": window, "input": 0, "output": 0, "source": "offline"}
    endpoint = resolve_model_endpoint(provider, name, config)
    listed_window, rates = find_window_and_rates(endpoint)
    return {
        "id": endpoint.id,
        "context_window": endpoint.model_settings.context_window or window or listed_window,
        "input": rates.input if rates else None,
        "output": rates.output if rates else None,
        "source": source,
    }
