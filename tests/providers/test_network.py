"""Tests of the HTTP client and the proxy and certificate variables, against loopback servers."""

import asyncio
import ssl
import subprocess
import sys

import httpx
import pytest
import trustme
import truststore

from agent_ls.config import load_config
from agent_ls.providers.base import ProviderError
from agent_ls.providers.catalog.endpoint import resolve_model_endpoint
from agent_ls.providers.http import ProviderConnection
from agent_ls.providers.network import create_ssl_context
from tests.providers.server import API_KEY, RecordingListener, ScriptedResponse, create_prompt
from tests.providers.streams import build_chat_text

_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@pytest.fixture
def https_server(servers, tmp_path, monkeypatch):
    """An HTTPS `ProviderServer`. Its `ca_file` contains the certificate of its private authority."""
    for name in (*_CA_VARIABLES, "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server = servers(ssl_context=context)
    server.ca_file = str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(server.ca_file)
    server.set_replies(build_chat_text())
    return server


async def request_text(model):
    return (await model.request_reply(create_prompt(), RecordingListener())).message.text


@pytest.mark.parametrize("variable", _CA_VARIABLES)
async def test_ca_variable_trusts_a_private_authority(https_server, model_for, monkeypatch, variable):
    monkeypatch.setenv(variable, https_server.ca_file)
    assert await request_text(model_for(base_url=https_server.url)) == "Done."


async def test_unknown_authority_is_rejected(https_server, model_for):
    with pytest.raises(ProviderError, match=r"is not trusted .* set SSL_CERT_FILE"):
        await request_text(model_for(base_url=https_server.url))
    assert not https_server.received


async def test_missing_ca_file_affects_only_https(https_server, server, model_for, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", f"{https_server.ca_file}.gone")
    server.set_replies(build_chat_text())
    assert await request_text(model_for()) == "Done."
    with pytest.raises(ProviderError, match=r"SSL_CERT_FILE is .*\.gone"):
        await request_text(model_for(base_url=https_server.url))


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
async def test_plain_http_uses_the_proxy(server, model_for, closed_port, monkeypatch, variable):
    monkeypatch.setenv(variable, server.origin.replace("//", "//me:secret@"))
    server.set_replies(build_chat_text())
    assert await request_text(model_for(base_url=closed_port)) == "Done."
    assert server.requests[0].path == f"{closed_port}/chat/completions"
    assert server.requests[0].headers["proxy-authorization"] == "Basic bWU6c2VjcmV0"


@pytest.mark.parametrize("no_proxy", ["127.0.0.1", "example.com, 127.0.0.0/8", "*"])
async def test_no_proxy_bypasses_the_proxy(server, model_for, closed_port, monkeypatch, no_proxy):
    monkeypatch.setenv("HTTP_PROXY", closed_port)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    server.set_replies(build_chat_text())
    assert await request_text(model_for()) == "Done."


async def test_local_server_on_loopback_bypasses_the_proxy(server, model_for, closed_port, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", closed_port)
    server.set_replies(build_chat_text())
    assert await request_text(model_for("lmstudio/m")) == "Done."


async def test_unreachable_proxy_error_omits_the_password(model_for, closed_port, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", closed_port.replace("//", "//me:secret@"))
    with pytest.raises(ProviderError, match=rf"through the proxy {closed_port.removeprefix('http://')} \("):
        await request_text(model_for())


async def test_https_is_tunnelled_without_exposing_the_key(https_server, model_for, key, monkeypatch):
    proxied_bytes = bytearray()
    tunnel_closed = asyncio.Event()

    async def relay_bytes(source, sink):
        while data := await source.read(65536):
            proxied_bytes.extend(data)
            sink.write(data)
        sink.close()

    async def serve_tunnel(client_reader, client_writer):
        proxied_bytes.extend(await client_reader.readuntil(b"\r\n\r\n"))
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", https_server.server_port)
        client_writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(
            relay_bytes(client_reader, upstream_writer),
            relay_bytes(upstream_reader, client_writer),
            return_exceptions=True,
        )
        tunnel_closed.set()

    async with await asyncio.start_server(serve_tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", https_server.ca_file)
        model = model_for(base_url=https_server.url)
        assert await request_text(model) == "Done."
        await model.aclose()
        await tunnel_closed.wait()
    assert proxied_bytes.startswith(f"CONNECT 127.0.0.1:{https_server.server_port} ".encode())
    assert API_KEY.encode() not in proxied_bytes


async def test_ca_variable_replaces_the_system_trust_store(https_server, monkeypatch):
    assert isinstance(await create_ssl_context("https"), truststore.SSLContext)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", https_server.ca_file)
    context = await create_ssl_context("https")
    assert not isinstance(context, truststore.SSLContext)
    assert len(context.get_ca_certs()) == 1


async def test_system_context_keeps_the_overrides_of_its_class(https_server):
    class OtherHostContext(ssl.SSLContext):
        def wrap_bio(self, incoming, outgoing, *_, **__):
            return super().wrap_bio(incoming, outgoing, server_hostname="other.test")

    context = await create_ssl_context("https", OtherHostContext)
    context.load_verify_locations(https_server.ca_file)
    assert isinstance(context, truststore.SSLContext)
    async with httpx.AsyncClient(verify=context, trust_env=False) as client_reader:
        with pytest.raises(httpx.ConnectError, match=r"other\.test"):
            await client_reader.get(https_server.url)


@pytest.mark.parametrize("suffix", ["\n", "\xe9"])
async def test_invalid_header_error_does_not_quote_the_value(project, server, suffix):
    connection = ProviderConnection(
        resolve_model_endpoint("custom", "m", load_config(project, {"base_url": server.url}))
    )
    with pytest.raises(ProviderError, match="a character that HTTP forbids") as caught:
        await connection.fetch_json(server.url, {"x-key": API_KEY + suffix})
    await connection.aclose()
    assert API_KEY not in str(caught.value)


async def test_cookies_are_not_sent_back(server, model_for):
    server.set_replies(ScriptedResponse(build_chat_text(), headers={"set-cookie": "id=1"}))
    model = model_for()
    for _ in range(2):
        await request_text(model)
    assert ["cookie" in request.headers for request in server.requests] == [False, False]


def test_opening_a_model_does_not_import_httpx(project):
    code = """
import pathlib, sys
import agent_ls.providers.catalog.listing
from agent_ls.config import load_config
from agent_ls.providers import factory
factory.open_model("ollama/m", load_config(pathlib.Path.cwd()))
print([name for name in sys.modules if name.startswith(("httpx", "truststore"))])
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=project, text=True) == "[]\n"
