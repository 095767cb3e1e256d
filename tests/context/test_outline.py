"""File outlines and the repo map."""

from pathlib import Path

import pytest

from agent_ls.context.outline import Symbol, extract_symbols
from tests.support.model_server import call_tool
from tests.support.trees import create_repository, write_files
from tests.support.turns import run_scripted_turn

CASES = {
    "a.py": (
        "class A:\n  async def m(s):\n    def i(): pass\ndef f(): pass",
        "class A,.method m,..function i,function f",
    ),
    "a.jsx": (
        "export const f = () => <b/>, N = 1; class A { m() {} g = () => 1 } function* h() {} exports.k = function() {}",
        "function f,constant N,class A,.method m,.method g,function h,function exports.k",
    ),
    "a.ts": (
        "interface I { m(): void } type T = 1; enum E {} abstract class A { abstract n(): void } namespace N {}",
        "interface I,.method m,type T,enum E,class A,.method n,module N",
    ),
    "a.tsx": ("export default function App<T,>() { return <a>{1}</a> }", "function App"),
    "a.go": (
        "package p\ntype S struct{}\ntype I interface{ M() }\ntype N int\nfunc (s *S) M() {}\nfunc F() {}",
        "struct S,interface I,.method M,type N,method M,function F",
    ),
    "a.rs": (
        "struct S; enum E {} trait T { fn t(); } impl T for S { fn t() {} } mod m { fn f() {} }",
        "struct S,enum E,trait T,.method t,impl S,.method t,module m,.function f",
    ),
    "A.java": (
        "class A { A() {} void m() {} enum E {} } interface I {}",
        "class A,.method A,.method m,.enum E,interface I",
    ),
    "a.c": (
        "#define M(x) x\nstruct s { int a; };\ntypedef int t;\nint p(void);\nchar **f(struct s *a) { return 0; }",
        "macro M,struct s,type t,prototype p,function f",
    ),
    "a.CPP": (
        "namespace n { class A { void d(); int m() { return 1; } }; void A::d() {} int &r() {} }",
        "module n,.class A,..prototype d,..method m,.function A::d,.function r",
    ),
    "a.cs": ("namespace N { class A { void M() {} } record R(int X); }", "module N,.class A,..method M,.class R"),
    "a.rb": (
        "module M\n class A\n  def m; end\n  def self.s; end\n end\nend",
        "module M,.class A,..method m,..method s",
    ),
    "a.php": ("<?php function f() {} class A { function m() {} } trait T {}", "function f,class A,.method m,trait T"),
    "a.lua": (
        "local function f() end\nfunction M.g() end\nM.h = function() end",
        "function f,function M.g,function M.h",
    ),
    "a.sh": ("f() { :; }\nfunction g { :; }", "function f,function g"),
}


@pytest.mark.parametrize("name", CASES)
def test_definitions_are_extracted_for_each_language(name):
    source, expected = CASES[name]
    symbols = extract_symbols(Path(name), source)
    assert ",".join(f"{'.' * symbol.depth}{symbol.kind} {symbol.name}" for symbol in symbols) == expected


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_line_range_includes_decorators_despite_invalid_unicode_and_syntax_errors(line_ending):
    source = "# é😀\udce9\x0c\n" * 300 + "@cache\ndef größe():\n    return 1\n\nx = = (\n"
    assert extract_symbols(Path("a.py"), source.replace("\n", line_ending))[0] == Symbol(
        "größe", "function", 300, 303, 0
    )


async def test_ls_and_sdk_return_file_outline(project, model_server, agent_for):
    agent = await agent_for(
        write_files(project, {"a.py": "class A:\n    def m(self): pass\n", "b.txt": "def f(): pass"})
    )
    source_result, text_result = await run_scripted_turn(
        agent, model_server, *(call_tool("ls", path=name, symbols=True) for name in ("a.py", "b.txt"))
    )
    assert source_result.output == "class A 1-2\n  method m 2"
    assert text_result.status == "error" and "no outline" in text_result.output
    assert [symbol.name for symbol in await agent.symbols("a.py")] == ["A", "m"]
    assert await agent.symbols("b.txt") == []


async def test_directory_outline_reflects_changes_and_obeys_read_rules(project, tmp_path, model_server, agent_for):
    restricted_source = "def hidden(): pass"
    write_files(
        project,
        {
            "s/a.py": "def one(): pass",
            "s/d/b.go": "func B() {}",
            "s/no.py": restricted_source,
            "../out.py": restricted_source,
        },
    )
    (project / "s/link.py").symlink_to(tmp_path / "out.py")
    agent = await agent_for(permissions={"deny": ["read(s/no.py)"]})
    directory_result, file_result = await run_scripted_turn(
        agent, model_server, *(call_tool("ls", path=name, symbols=True) for name in ("s", "s/no.py"))
    )
    assert (
        directory_result.output == "s/a.py\n  function one 1\ns/d/b.go\n  function B 1"
        and file_result.status == "denied"
    )
    write_files(project, {"s/a.py": "def two(): pass"})
    [second_result] = await run_scripted_turn(agent, model_server, call_tool("ls", symbols=True))
    assert second_result.output == directory_result.output.replace("one", "two")


async def test_repo_map_keeps_most_referenced_definitions(project, capture_prompt):
    files = {f"app/user{n}.py": f"from lib.zoo import Store\ndef view{n}(): Store().load()\n" for n in range(40)}
    library_source = "def unused_helper(): pass\nclass Store:\n    def load(self): pass\n    def idle(self): pass\n"
    create_repository(project, files | {"lib/zoo.py": library_source})
    default_prompt, _ = await capture_prompt()
    prompt_with_map, _ = await capture_prompt(repo_map=45)
    repo_map_text = prompt_with_map.removeprefix(default_prompt).strip().partition("\n")[2]
    assert "lib/zoo.py\n  class Store 2-4\n    method load 3\n[" in repo_map_text and len(repo_map_text) <= 45 * 4
    assert (await capture_prompt(repo_map=45))[0] == prompt_with_map and "Store" not in default_prompt
