"""Tests of request costs, and of the budget as a hard limit."""

import pytest
from genai_prices import Usage as ListedUsage
from genai_prices import calc_price

from agent_ls.messages import UserMessage
from agent_ls.providers.base import BudgetExceededError
from agent_ls.providers.catalog.specs import PROVIDERS
from tests.providers import streams
from tests.providers.server import RecordingListener, create_prompt
from tests.providers.streams import build_chat_delta, build_chat_text, encode_sse

pytestmark = pytest.mark.usefixtures("key")
PRICED_PROVIDERS = {"custom": {"models": {"m": {"input": 10, "output": 100, "cache_read": 1}}}}


async def measure_reply_cost(model):
    listener = RecordingListener()
    await model.request_reply(create_prompt(), listener)
    (usage,) = listener.usages
    return usage.cost


@pytest.mark.parametrize("uncached_tokens", [1000, 400_000])
@pytest.mark.parametrize("name", ["claude-sonnet-5-6", "claude-haiku-5-5"])
async def test_cost_matches_genai_prices_with_caching_and_tiers(server, model_for, name, uncached_tokens):
    cache_usage = {"cache_read_input_tokens": 5000, "cache_creation_input_tokens": 700}
    server.set_replies(streams.build_anthropic_text(input_tokens=uncached_tokens, **cache_usage))
    usage = ListedUsage(
        input_tokens=uncached_tokens + 5700, cache_read_tokens=5000, cache_write_tokens=700, output_tokens=10
    )
    expected_cost = float(calc_price(usage, name, provider_id="anthropic").total_price)
    for _ in ("looked up", "from the cache file"):
        assert await measure_reply_cost(model_for(f"anthropic/{name}")) == pytest.approx(expected_cost)


@pytest.mark.parametrize("provider", [name for name, spec in PROVIDERS.items() if spec.pricing_id])
async def test_every_default_model_has_a_price(model_for, provider):
    assert await model_for(f"{provider}/{PROVIDERS[provider].default_model}").has_price()


async def test_custom_model_has_no_price_unless_configured_or_reported(server, model_for):
    server.set_replies(build_chat_text(prompt_tokens_details={"cached_tokens": 40}))
    assert (await model_for("custom/gpt-4o").has_price(), await measure_reply_cost(model_for("custom/gpt-4o"))) == (
        False,
        None,
    )
    assert await measure_reply_cost(model_for(providers=PRICED_PROVIDERS)) == pytest.approx(
        (60 * 10 + 40 * 1 + 10 * 100) / 1e6
    )
    assert await measure_reply_cost(model_for("lmstudio/m")) == 0
    server.set_replies(build_chat_text(cost=0.25))
    assert await measure_reply_cost(model_for()) == 0.25
    server.set_replies(build_chat_text(cost=0.25, is_byok=True, cost_details={"upstream_inference_cost": 1}))
    assert await measure_reply_cost(model_for()) == 1.25


def test_price_data_is_imported_after_the_first_request_and_then_cached(cli, model_server, monkeypatch):
    monkeypatch.setenv("PYTHONVERBOSE", "1")
    first_run, second_run = (cli("run", "--json", "--model", "groq/openai/gpt-oss-120b", "Hello") for _ in range(2))
    assert first_run.stderr.index("import 'agent_ls.providers.formats.chat'") < first_run.stderr.index(
        "import 'genai_prices"
    )
    assert "import 'genai_prices" not in second_run.stderr
    assert '"cost"' in second_run.stdout
    assert '"cost":null' not in second_run.stdout.replace(" ", "")


async def test_output_tokens_are_limited_by_the_budget(server, model_for):
    server.set_replies(build_chat_text())
    await model_for(providers=PRICED_PROVIDERS).request_reply(
        create_prompt(UserMessage("word " * 1000), budget=0.1), RecordingListener()
    )
    output_limit = server.requests[0].json["max_tokens"]
    assert 0.08 < (1000 * 10 + output_limit * 100) / 1e6 <= 0.1


async def test_request_over_the_budget_is_not_sent(server, model_for):
    server.set_replies(build_chat_text(prompt_tokens=9000))
    model = model_for(providers=PRICED_PROVIDERS)
    history = [UserMessage("Hello")]
    history += [
        (await model.request_reply(create_prompt(*history, budget=1), RecordingListener())).message,
        UserMessage("Again"),
    ]
    with pytest.raises(BudgetExceededError, match="Raise --max-cost"):
        await model.request_reply(create_prompt(*history, budget=0.09), RecordingListener())
    assert len(server.requests) == 1


async def test_failed_attempt_without_usage_counts_against_the_budget(server, model_for):
    server.set_replies(encode_sse(build_chat_delta(content="1234567890" * 60)))
    listener = RecordingListener()
    with pytest.raises(BudgetExceededError):
        await model_for(providers=PRICED_PROVIDERS).request_reply(create_prompt(budget=0.065), listener)
    assert len(server.requests) == 1
    assert listener.usages[0].cost > 0.06


@pytest.mark.parametrize("budget", [0.005, 0.02, 0.1, 100])
async def test_anthropic_thinking_budget_is_below_max_tokens(server, model_for, budget):
    server.set_replies(streams.build_anthropic_text())
    await model_for("anthropic/claude-haiku-4-5", thinking="max").request_reply(
        create_prompt(budget=budget), RecordingListener()
    )
    body = server.requests[0].json
    assert body["max_tokens"] <= 32_000
    assert 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"] if budget > 0.005 else "thinking" not in body
