"""Decides which IP addresses `webfetch` may connect to, to prevent server-side request forgery."""

import asyncio
import contextlib
import fnmatch
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from agent_ls.tools.base import ToolDeniedError, ToolError

_GLOBAL_UNICAST_NETWORK = ip_network("2000::/3")
_NAT64_NETWORK = ip_network("64:ff9b::/96")
_EXTRA_PRIVATE_NETWORKS = tuple(map(ip_network, ("192.0.0.0/24", "168.63.129.16/32", "2002::/16", "3fff::/20")))
"""IETF protocol assignments, Azure's host agent, 6to4 and documentation. `ipaddress` may classify these as global."""


def is_public_address(text: str) -> bool:
    """Return whether the IP address `text` is a globally routable unicast address."""
    address = _parse_address(text)
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST_NETWORK:
        return False
    if any(address in network for network in _EXTRA_PRIVATE_NETWORKS):
        return False
    return address.is_global and not address.is_multicast


def _parse_address(text: str) -> IPv4Address | IPv6Address:
    """Parse the IP address `text`. An IPv4-mapped or NAT64 address is returned as the IPv4 address that it embeds."""
    address = ip_address(text)
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64_NETWORK):
        return IPv4Address(address.packed[-4:])
    return address


async def resolve_destinations(host: str, port: int, allow_private: Sequence[str]) -> list[str]:
    """Return the addresses of `host` that are public or in `allow_private`. Raise `ToolDeniedError` if there are none.

    The caller connects to these addresses, so that a second DNS lookup cannot substitute another. `allow_private`
    holds addresses, networks, and host names or patterns with an optional port. A host that it lists by name is
    returned unresolved.
    """
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    patterns = [entry.strip().lower() for entry in allow_private]
    if authority in patterns or any(
        fnmatch.fnmatchcase(name, pattern) for name in (host, authority) for pattern in patterns
    ):
        return [host]
    try:
        records = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        raise ToolError(f"The host name {host} does not resolve. Check the URL.") from None
    addresses = list(dict.fromkeys(str(socket_address[0]) for *_, socket_address in records))
    allowed_addresses = [
        address for address in addresses if is_public_address(address) or _is_in_networks(address, patterns)
    ]
    if allowed_addresses:
        return allowed_addresses
    label = host if addresses[0] == host else f"{host} ({addresses[0]})"
    raise ToolDeniedError(
        f'Denied: {label} is not a public address. The user can add "{authority}" to [webfetch] allow_private.'
    )


def _is_in_networks(address: str, entries: Sequence[str]) -> bool:
    """Return whether `address` is in one of `entries`. Entries that are not addresses or networks are ignored."""
    for entry in entries:
        with contextlib.suppress(ValueError):
            if _parse_address(address) in ip_network(entry, strict=False):
                return True
    return False
