"""The macOS sandbox backend. Its profile has never been run on a Mac."""

import os

from agent_ls.shell.sandbox.caches import ToolCaches
from agent_ls.shell.sandbox.layout import Layout
from agent_ls.shell.sandbox.probe import SANDBOX_EXEC_PATH

# Services that open applications, read the clipboard or run jobs are not allowed, because each permits an escape.
_BASE_PROFILE = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty user-preference-read file-read*)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl
  (literal "/dev/null" "/dev/zero" "/dev/ptmx" "/dev/dtracehelper") (subpath "/dev/fd"))
(allow file-write* file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow mach-lookup (global-name
  "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
  "com.apple.system.logger" "com.apple.logd" "com.apple.system.notification_center" "com.apple.bsd.dirhelper"
  "com.apple.cfprefsd.agent" "com.apple.cfprefsd.daemon" "com.apple.PowerManagement.control"))
(allow system-socket (socket-domain AF_UNIX))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
(allow network-bind network-inbound network-outbound (subpath (param "SCRATCH")))"""
_NETWORK_RULES = """(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name
  "com.apple.SystemConfiguration.DNSConfiguration" "com.apple.SystemConfiguration.configd" "com.apple.networkd"
  "com.apple.dnssd.service" "com.apple.trustd" "com.apple.trustd.agent" "com.apple.ocspd"))"""
_RULE_TEMPLATES = {
    "write": "(allow file-read* file-write* (subpath {0}))\n(deny file-write-unlink (literal {0}))",
    "read": "(allow file-read* (subpath {0}))\n(deny file-write* (subpath {0}))",
    "hide": "(deny file-read* file-write* (subpath {0}))\n(allow file-read-metadata (subpath {0}))",
}


class SeatbeltBackend:
    """Builds the `sandbox-exec` arguments that confine a command."""

    is_alive = True

    def __init__(self, scratch_directory: str, caches: ToolCaches, *, has_network: bool) -> None:
        self._scratch_directory = os.path.realpath(scratch_directory)
        self._caches = caches
        self._has_network = has_network
        self.cache_variables = caches.build_variables(overlaid_paths=())

    def build_argv_prefix(self, layout: Layout, *, hide_as_empty: bool) -> list[str]:
        """Return the arguments that run a program under `layout`. Paths are parameters, never text in the profile.

        `hide_as_empty` is ignored, because a profile can only deny access to a file.
        """
        layout = {self._scratch_directory: "write", str(self._caches.private_directory): "write", **layout}
        rules = [_BASE_PROFILE]
        if self._has_network:
            rules.append(_NETWORK_RULES)
        parameters = [f"-DSCRATCH={self._scratch_directory}"]
        for index, path in enumerate(sorted(layout)):  # The last matching rule wins, so parents come first.
            rules.append(_RULE_TEMPLATES[layout[path]].format(f'(param "P{index}")'))
            parameters.append(f"-DP{index}={path}")
        return [SANDBOX_EXEC_PATH, "-p", "\n".join(rules), *parameters, "--"]

    def close(self) -> None:
        """Do nothing, because this backend holds no resources between commands."""
