"""The `webfetch` tool. Only loopback servers started here are fetched; other addresses are classified as text."""

import contextlib
import gzip
import re
import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from agent_ls.events import Answer
from agent_ls.tools.base import ToolError
from agent_ls.tools.web.addresses import is_public_address
from agent_ls.tools.web.download import MAX_BODY_BYTES, download_page
from tests.support.model_server import call_tool
from tests.support.turns import run_scripted_turn

PRIVATE_ADDRESSES = """
0.0.0.0 127.0.0.1 127.9.9.9 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.64.0.1
100.100.100.200 192.0.0.192 168.63.129.16 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0
fd00:ec2::254 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1::
2001::1 2001:db8::1"""
PUBLIC_ADDRESSES = "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::8.8.8.8"


def test_only_globally_routable_addresses_are_public():
    assert [
        address for address in (*PRIVATE_ADDRESSES.split(), *PUBLIC_ADDRESSES.split()) if is_public_address(address)
    ] == PUBLIC_ADDRESSES.split()


class _SiteRequestHandler(BaseHTTPRequestHandler):
    """Serves the pages of a `LoopbackSite`. As a proxy, it tunnels CONNECT requests to its `tunnel_address`."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.received_requests.append((self.path, self.headers["Host"]))
        status, headers, body = self.server.pages.get(self.path, (200, {}, b"PAGE"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    def do_CONNECT(self):
        self.server.received_requests.append((self.path, "tunnel"))
        with socket.create_connection(self.server.tunnel_address) as upstream, contextlib.suppress(OSError):
            self.send_response(200)
            self.end_headers()
            peers = {self.connection: upstream, upstream: self.connection}
            while data := (source := select.select(peers, [], [])[0][0]).recv(65536):
                peers[source].sendall(data)


class LoopbackSite(ThreadingHTTPServer):
    """A loopback web server that records the path and the Host header of each request."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _SiteRequestHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.pages = {}
        self.received_requests = []
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def serve(self, body, content_type="text/html", status=200, **headers):
        """Add a page, and return its URL. `body` is bytes or an iterable of chunks."""
        path = f"/{len(self.pages)}"
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        self.pages[path] = status, {"Content-Type": content_type} | headers, body
        return self.url + path


@pytest.fixture
def open_site():
    """A function that starts a `LoopbackSite`, with TLS if it is passed an SSL context."""
    sites = []

    def start_site(tls=None):
        sites.append(LoopbackSite(tls))
        return sites[-1]

    yield start_site
    for site in sites:
        site.shutdown()
        site.server_close()


@pytest.fixture
def site(open_site):
    return open_site()


@pytest.fixture
def fetch_url(site, agent_for, model_server):
    """A function that calls `webfetch` in a new session, and returns the result. By default, `site` is allowed."""

    async def run_webfetch(url, allow_private=None, **options):
        agent = await agent_for(
            webfetch={"allow_private": [site.host] if allow_private is None else allow_private}, **options
        )
        return (await run_scripted_turn(agent, model_server, call_tool("webfetch", url=url)))[0]

    return run_webfetch


async def test_html_is_converted_to_markdown(site, fetch_url):
    html = """<html><head><meta charset="latin-1"><title>Guide</title><style>p {}</style></head><body>
    <nav>MENU</nav><main><header><h2>Café</h2></header><script>CODE</script><nav><ul><li>MENU</ul></nav>
    <p>Call <code>a_b</code>, see <a href="../x?a=1">this</a>. <img src="data:image/png;base64,AAAA" alt="logo"></p>
    <pre><code class="language-py">if a &lt; b:\n    pass</code></pre></main></body></html>"""
    url = site.serve(gzip.compress(html.encode("latin-1")), Content_Encoding="gzip")
    assert (await fetch_url(url)).output == (
        f"[Fetched {url}]\n## Café\n\nCall `a_b`, see [this]({site.url}/x?a=1). logo\n\n```py\nif a < b:\n    pass\n```"
    )


async def test_content_types_charsets_and_error_statuses_are_handled(site, fetch_url):
    text = await fetch_url(site.serve("<é>\r\n".encode("utf-16"), "text/plain; charset=utf-16"))
    assert text.output.endswith("]\n<é>")
    assert (await fetch_url(site.serve(b"{}", "application/json"))).output.endswith("]\n{}")
    assert "unknown charset" in (await fetch_url(site.serve(b"x", "text/plain; charset=nonsense"))).output
    assert "depth" in (await fetch_url(site.serve(b"<div>" * 3000 + b"DEEP"))).output
    assert "INSIDE" in (await fetch_url(site.serve(b"<form><p>INSIDE</p></form>"))).output
    assert "not text or an image" in (await fetch_url(site.serve(b"%PDF", "application/pdf"))).output
    missing = await fetch_url(site.serve(b"<p>No such page</p>", status=404))
    assert missing.status == "error" and missing.output.endswith("returned HTTP 404.\nNo such page")


async def test_truncated_page_can_be_read_from_saved_file(site, fetch_url, agent_for, model_server):
    page = await fetch_url(site.serve("\n".join(f"row {n}" for n in range(20_000)).encode(), "text/plain"))
    last_row, path, offset = re.search(r"row (\d+)\n\[It continues: grep (.*), .* offset=(\d+)", page.output).groups()
    [continuation] = await run_scripted_turn(
        await agent_for(posture="ask"), model_server, call_tool("read", path=path, offset=int(offset))
    )
    assert continuation.output.startswith(f"{offset}\trow {int(last_row) + 1}\n")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "LOCALHOST", "2130706433", "127.1", "[::ffff:127.0.0.1]"])
async def test_private_addresses_are_denied_even_in_full_posture(site, fetch_url, host):
    result = await fetch_url(f"http://{host}:{site.server_port}/", allow_private=[])
    assert result.status == "denied" and "allow_private" in result.output and site.received_requests == []


async def test_redirect_is_checked_like_first_request(site, open_site, fetch_url):
    other_site = open_site()
    for target in (other_site.url, f"http://localhost:{other_site.server_port}"):
        assert (await fetch_url(site.serve(b"", status=302, Location=target))).status == "denied"
    assert other_site.received_requests == []
    assert "not an http" in (await fetch_url(site.serve(b"", status=302, Location="file:///nothing"))).output
    moved = await fetch_url(site.serve(b"", status=301, Location="/new#part"))
    assert moved.output == f"[Fetched {site.url}/new]\nPAGE"


async def test_each_host_needs_its_own_approval(site, fetch_url):
    url = site.serve(b"", status=302, Location=f"http://localhost:{site.server_port}/next")
    approvals = []

    async def answer_approval(approval):
        approvals.append((approval.rules, len(site.received_requests)))
        return Answer("once" if len(approvals) == 1 else "deny")

    assert (await fetch_url(url, ["127.0.0.0/8"], posture="auto", approve=answer_approval)).status == "denied"
    assert (
        approvals == [(("webfetch(127.0.0.1)",), 0), (("webfetch(localhost)",), 1)] and len(site.received_requests) == 1
    )


@pytest.mark.parametrize("through_proxy", [False, True])
async def test_request_goes_to_checked_address_and_verifies_host_name(
    site, open_site, fetch_url, tmp_path, monkeypatch, through_proxy
):
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    tls_site = open_site(tls)
    if through_proxy:
        site.tunnel_address = tls_site.server_address
        monkeypatch.setenv("HTTPS_PROXY", site.url)
    host_and_port = f"localhost:{tls_site.server_port}"
    assert (await fetch_url(host_and_port, ["127.0.0.1/32"])).output.endswith("PAGE")
    assert tls_site.received_requests == [("/", host_and_port)]
    assert site.received_requests == ([(tls_site.host, "tunnel")] if through_proxy else [])
    assert "certificate" in (await fetch_url(f"https://{tls_site.host}", ["127.0.0.1/32"])).output


async def test_host_name_is_resolved_once(site, cli, model_server, tmp_path, monkeypatch):
    audit_hook_source = """import sys
sys.addaudithook(lambda event, args: event == "socket.getaddrinfo" and print("LOOKUP", args[0], file=sys.stderr))"""
    (tmp_path / "sitecustomize.py").write_text(audit_hook_source)
    (tmp_path / "config.toml").write_text('[webfetch]\nallow_private = ["127.0.0.1/32"]')
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    model_server.set_replies(call_tool("webfetch", url=f"http://localhost:{site.server_port}/"))
    process = cli("run", "--config", tmp_path / "config.toml", "--allow", "webfetch(localhost)", "go")
    assert model_server.last_tool_result.endswith("PAGE")
    assert len(re.findall("LOOKUP .*localhost", process.stderr)) == 1


async def test_size_and_redirect_limits_are_enforced(site, fetch_url):
    infinite_body = iter(lambda: b"x" * 65536, None)
    gzip_bomb_url = site.serve(gzip.compress(bytes(MAX_BODY_BYTES * 4)), Content_Encoding="gzip")
    for url in (site.serve(infinite_body), gzip_bomb_url, site.serve(b"", Content_Length=str(MAX_BODY_BYTES + 1))):
        assert "more than 5 MB" in (await fetch_url(url)).output
    site.received_requests.clear()
    assert "redirects more than 5" in (await fetch_url(site.serve(b"", status=302, Location="/3"))).output
    assert len(site.received_requests) == 6


async def test_slow_response_times_out(site, monkeypatch):
    monkeypatch.setattr("agent_ls.tools.web.download.DOWNLOAD_TIMEOUT_SECONDS", 0.2)
    test_finished = threading.Event()
    url = site.serve(b"x" for _ in iter(lambda: test_finished.wait(0.01), True))

    async def authorize_url(url):
        pass

    with pytest.raises(ToolError, match=r"timed out after 0\.2 seconds"):
        await download_page(url, authorize_url, [site.host])
    test_finished.set()


async def test_invalid_urls_and_closed_ports_are_reported(site, fetch_url, closed_port):
    for url in ("file:///nothing", "http://", "", "http://[", "http://127.0.0.1:99999", "http://a\nb"):
        assert "is not an http or https URL" in (await fetch_url(url)).output
    assert "user name or password" in (await fetch_url(f"http://me:pw@{site.host}/")).output
    assert (await fetch_url(closed_port, ["127.0.0.1"])).output.endswith("connection refused.")
    assert site.received_requests == []
