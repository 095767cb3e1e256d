"""The text of the Seatbelt profile, which is all that can be tested without macOS."""

from agent_ls.shell.sandbox.caches import ToolCaches
from agent_ls.shell.sandbox.seatbelt import SeatbeltBackend


def test_paths_are_parameters_and_child_rule_follows_parent_rule(project, tmp_path):
    root = '/Users/a "b" (allow default)'
    seatbelt = SeatbeltBackend(str(tmp_path), ToolCaches(project, {}, str(tmp_path), ()), has_network=False)
    layout = {f"{root}/.git": "read", f"{root}/.env": "hide", root: "write"}
    _, _, profile, *parameters, _ = seatbelt.build_argv_prefix(layout, hide_as_empty=False)
    assert parameters[1:4] == [f"-DP0={root}", f"-DP1={root}/.env", f"-DP2={root}/.git"]
    assert "(allow default)" not in profile
    assert profile.count("(") == profile.count(")")
    assert (
        profile.index('(allow file-read* file-write* (subpath (param "P0")))')
        < profile.index('(deny file-read* file-write* (subpath (param "P1")))')
        < profile.index('(deny file-write* (subpath (param "P2")))')
    )
    assert "*:*" not in profile
