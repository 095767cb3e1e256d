"""Fixtures that run the real codex and opencode in a network namespace that has only the scripted model server."""

import ctypes
import fcntl
import os
import shutil
import socket
import struct
import sys

import pytest

from tests.support.model_server import ModelServer
from tests.workflows.runtimes.peers import PEER_CLASSES

_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


@pytest.fixture
def loopback_only():
    """Move this thread, and every thread and process that it starts, to a loopback-only network namespace."""
    if sys.platform != "linux":
        pytest.skip("network namespaces need Linux")
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as original_namespace:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip("creating a network namespace needs root")
        try:
            assert [name for _, name in socket.if_nameindex()] == ["lo"]
            with socket.socket() as control_socket:
                fcntl.ioctl(control_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            yield
        finally:
            assert libc.setns(original_namespace.fileno(), _CLONE_NEWNET) == 0


@pytest.fixture
def model_server(loopback_only):
    server = ModelServer()
    yield server
    server.close()


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home directory. The developer's own codex and opencode variables are unset."""
    for name, directory in (("HOME", tmp_path / "home"), ("TMPDIR", tmp_path / "tmp")):
        directory.mkdir()
        monkeypatch.setenv(name, str(directory))
    for name in [name for name in os.environ if name.startswith(("CODEX_", "OPENCODE_", "XDG_STATE"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OPENCODE_DISABLE_MODELS_FETCH", "1")
    monkeypatch.setenv("npm_config_offline", "true")
    return tmp_path / "home"


@pytest.fixture(params=PEER_CLASSES)
def peer(request, home, cli, model_server):
    """The `Peer` of each external agent that is installed."""
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    return PEER_CLASSES[request.param](cli, model_server)
