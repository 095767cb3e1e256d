"""Parsing and applying V4A patches and unified diffs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ls.edits.errors import EditError
from agent_ls.edits.patch import extract_patch_from_command, parse_patch
from tests.edits.strategies import texts

FILE_HEADER = "--- a/f\n+++ b/f\n"
HUNK = "@@ -1 +1 @@\n-a\n+b\n"
DUPLICATE_BODIES = "def f():\n  n\ndef g():\n  n\n"


def build_v4a_patch(body):
    return f"*** Begin Patch\n*** Update File: f\n{body}*** End Patch\n"


def apply_patch(text, patch):
    (file_patch,) = parse_patch(patch)
    return file_patch.apply(text).text


# name: text, patch, expected text
PATCHES = {
    "no @@ line": ("a\n", build_v4a_patch("-a\n+b\n"), "b\n"),
    "hunks in order": ("x\na\nx\n", build_v4a_patch("@@\n-a\n+A\n@@\n-x\n+X\n"), "x\nA\nX\n"),
    "hunks out of order": ("a\nb\n", build_v4a_patch("@@\n-b\n+B\n@@\n-a\n+A\n"), "A\nB\n"),
    "hunks that share context": ("a\nm\nb\n", build_v4a_patch("@@\n-a\n+A\n m\n@@\n m\n-b\n+B\n"), "A\nm\nB\n"),
    "a hunk on an earlier one's result": ("a\nb\n", build_v4a_patch("@@\n-a\n+A\n@@\n A\n-b\n+B\n"), "A\nB\n"),
    "blank lines between hunks": ("a\nb\n", build_v4a_patch("\n@@\n-a\n+A\n\n@@\n-b\n+B\n\n"), "A\nB\n"),
    "blank context past the end": ("a\n", build_v4a_patch("@@\n-a\n+A\n \n"), "A\n"),
    "context without its space": ("a\nb\n", build_v4a_patch("@@\na\n-b\n+B\n"), "a\nB\n"),
    "a line removed and added again": ("a  \r\nb\n", build_v4a_patch("@@\n-a\n-b\n+a\n+B\n"), "a  \r\nB\n"),
    "a shifted hunk": ("    a\n    b\n", build_v4a_patch("@@\n a\n+  c\n b\n"), "    a\n      c\n    b\n"),
    "an undecodable byte": (
        "\udce9\n\udce8 1\n",
        build_v4a_patch("@@\n \ufffd\n-\ufffd 1\n+\ufffd 2\n"),
        "\udce9\n\udce8 2\n",
    ),
    "an ellipsis as context": ("a\n1\nb\n", build_v4a_patch("@@\n-a\n+A\n ...\n-b\n+B\n"), "A\n1\nB\n"),
    "an ellipsis removed and added": ("a\n1\nb\n", build_v4a_patch("@@\n-a\n-...\n-b\n+A\n+...\n+B\n"), "A\n1\nB\n"),
    "markers as context": (
        "*** End Patch\na\n",
        build_v4a_patch("@@\n+z\n *** End Patch\n-a\n+b\n"),
        "z\n*** End Patch\nb\n",
    ),
    "appending without a final newline": ("a\r\nb", build_v4a_patch("@@\n+c\n"), "a\r\nb\r\nc"),
    "removing an unterminated last line": ("a\nb", build_v4a_patch("@@\n-b\n"), "a"),
    "removing every line": ("a", build_v4a_patch("@@\n-a\n"), ""),
    "filling an empty file": ("", build_v4a_patch("@@\n+a\n"), "a\n"),
    "End of File before blank lines": ("a\na\n\n", build_v4a_patch("@@\n-a\n+b\n*** End of File\n"), "a\nb\n\n"),
    "an anchor's first match": (
        DUPLICATE_BODIES,
        build_v4a_patch("@@ def f():\n-  n\n+  1\n"),
        "def f():\n  1\ndef g():\n  n\n",
    ),
    "part of a line as anchor": (
        DUPLICATE_BODIES,
        build_v4a_patch("@@ def g\n-  n\n+  1\n"),
        "def f():\n  n\ndef g():\n  1\n",
    ),
    "an anchor repeated as context": (
        DUPLICATE_BODIES,
        build_v4a_patch("@@ def g():\n def g():\n+  1\n"),
        "def f():\n  n\ndef g():\n  1\n  n\n",
    ),
    "loose in the block over exact beyond": (
        "f:\n n \ng:\n n\n",
        build_v4a_patch("@@ f:\n- n\n+ 1\n"),
        "f:\n 1\ng:\n n\n",
    ),
    "loose in the section over exact beyond": (
        "[f]\nn \n[g]\nn\n",
        build_v4a_patch("@@ [f]\n-n\n+1\n"),
        "[f]\n1\n[g]\nn\n",
    ),
    "exact over loose in one block": ("f:\n  n\n n\n", build_v4a_patch("@@ f:\n- n\n+ 1\n"), "f:\n  n\n 1\n"),
    "a block's closing line": ("f {\n {\n }\n}\n", build_v4a_patch("@@ f {\n }\n+g\n"), "f {\n {\n }\n}\ng\n"),
    "one anchor for two hunks": ("f:\n n\n n\n", build_v4a_patch("@@ f:\n- n\n+ 1\n@@ f:\n- n\n+ 2\n"), "f:\n 1\n 2\n"),
    "a repeated anchor with one match": ("f:\n a\nf:\n b\n", build_v4a_patch("@@ f:\n- b\n+ B\n"), "f:\n a\nf:\n B\n"),
    "numbers in V4A": ("a\na\n", build_v4a_patch("@@ -2 +2 @@\n-a\n+b\n"), "a\nb\n"),
    "a CRLF V4A patch": ("a\n", build_v4a_patch("@@\n-a\n+b\n+c\n").replace("\n", "\r\n"), "b\nc\n"),
    "prose around V4A": ("a\n", "Here:\n```\n" + build_v4a_patch("@@\n-a\n+b\n") + "```\n- Done.", "b\n"),
    "a new file with a blank line": ("", "*** Begin Patch\n*** Add File: f\n+a\n\n+b\n\n*** End Patch", "a\n\nb\n"),
    "an empty new file": ("", "*** Begin Patch\n*** Add File: f\n*** End Patch", ""),
    "a bare @@": ("a\n", FILE_HEADER + "@@\n-a\n+b", "b\n"),
    "an ellipsis for numbers": ("a\n", FILE_HEADER + "@@ ... @@\n-a\n+b\n", "b\n"),
    "letters for numbers": ("a\n", FILE_HEADER + "@@ -X,Y +X,Y @@\n-a\n+b\n", "b\n"),
    "counts too large": ("a\n", FILE_HEADER + "@@ -1,9 +1,9 @@\n-a\n+b\n", "b\n"),
    "numbers of the old file": (
        "a\na\na\n",
        FILE_HEADER + "@@ -1 +1,2 @@\n-a\n+1\n+2\n@@ -3 +4 @@\n-a\n+3\n",
        "1\n2\na\n3\n",
    ),
    "insertion by number": ("a\nb\n", FILE_HEADER + "@@ -0,0 +1 @@\n+0\n@@ -1,0 +3 @@\n+1\n", "0\na\n1\nb\n"),
    "a heading resolves an ambiguity": (
        DUPLICATE_BODIES,
        FILE_HEADER + "@@ -9 +9 @@ def g():\n-  n\n+  1\n",
        "def f():\n  n\ndef g():\n  1\n",
    ),
    "a wrong heading": ("a\n", FILE_HEADER + "@@ -9 +9 @@ def g():\n-a\n+b\n", "b\n"),
    "dropping the final newline": ("a\n", FILE_HEADER + "@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n", "a"),
    "lines that look like a header": (
        "-- x\nb\n",
        FILE_HEADER + "@@ -1 +1 @@\n--- x\n+++ y\n@@ -2 +2 @@\n-b\n+B\n",
        "++ y\nB\n",
    ),
    "a BOM in the diff": ("a\n", FILE_HEADER + "@@ -1 +1 @@\n-\ufeffa\n+\ufeffb\n", "b\n"),
    "a CRLF diff": ("a\n", (FILE_HEADER + HUNK).replace("\n", "\r\n"), "b\n"),
    "prose around a fence": ("a\n", f"Try:\n```diff\n{FILE_HEADER}{HUNK}```\n- one\n+ two\n", "b\n"),
    "prose after a diff": ("a\n", f"{FILE_HEADER}{HUNK}\nThat is all.\n", "b\n"),
    "a fence as context": ("```\na\n", f"```diff\n{FILE_HEADER}@@\n```\n-a\n+b\n```\n", "```\nb\n"),
    "a heredoc": ("a\n", f"git apply <<'END'\n{FILE_HEADER}@@\n-a\n+b\nEND\n", "b\n"),
    "git format-patch output": (
        "a\n",
        f"Subject: x\n\n---\n f | 2 +-\n\ndiff --git a/f b/f\n{FILE_HEADER}{HUNK}-- \n2.39.0\n\n",
        "b\n",
    ),
}

# name: text, patch, pattern of the error message
REJECTED_PATCHES = {
    "not a patch": ("a\n", "-a\n+b\n", "not a patch"),
    "only context": ("a\n", build_v4a_patch("@@\n a\n"), "changes nothing"),
    "the same hunk twice": ("a\n", build_v4a_patch("@@\n-a\n+b\n@@\n-a\n+c\n"), "Hunk 2 of 2: An earlier hunk"),
    "a later hunk matches twice": ("a\nx\nx\n", build_v4a_patch("@@\n-a\n+A\n@@\n-x\n+X\n"), "lines 2, 3"),
    "a missing anchor": ("f:\n a\n", build_v4a_patch("@@ g:\n- a\n+ b\n"), "`@@` line 'g:'"),
    "part of a word as anchor": ("def run_all():\n a\n", build_v4a_patch("@@ def run\n- a\n+ b\n"), "`@@` line"),
    "text before its anchor": ("a\nf:\n b\n", build_v4a_patch("@@ f:\n-a\n+b\n"), "at line 1, not after"),
    "an anchor with two matches": ("f:\n a\nf:\n a\n", build_v4a_patch("@@ f:\n- a\n+ b\n"), "more than once"),
    "an anchor without a block and with two matches": (
        "f\na\nf\na\n",
        build_v4a_patch("@@ f\n-a\n+b\n"),
        "more than once",
    ),
    "an addition under a repeated anchor": ("f:\nf:\n", build_v4a_patch("@@ f:\n+ a\n"), "lines 1, 2"),
    "shifted in the block and exact beyond": ("f:\n n\nn\n", build_v4a_patch("@@ f:\n-n\n+1\n"), "lines 2, 3"),
    "End of File elsewhere": ("a\nb\n", build_v4a_patch("@@\n-a\n+A\n*** End of File\n"), "not at the end"),
    "indented context without its space": ("    a\n", build_v4a_patch("@@\n    a\n+    b\n"), "one column off"),
    "a placeholder": ("a\nb\n", build_v4a_patch("@@\n-a\n-b\n+# ... rest unchanged\n"), "placeholder"),
    "a new file's line without +": ("", "*** Begin Patch\n*** Add File: f\n+a\nb\n*** End Patch", "must start with"),
    "a section after the end": ("a\n", build_v4a_patch("@@\n-a\n+b\n") + "*** Delete File: g\n", "cut off"),
    "a hunk after the end": ("a\n", build_v4a_patch("@@\n-a\n+b\n") + "@@\n+c\n", "does not belong"),
    "a hunk before any header": ("a\n", HUNK + FILE_HEADER + HUNK, "before its first file header"),
    "two formats": ("a\n", FILE_HEADER + HUNK + "*** Delete File: g\n", "one format"),
    "a wrong number and two matches": ("a\nx\na\n", FILE_HEADER + "@@ -2 +2 @@\n-a\n+b\n", "lines 1, 3"),
    "an insertion past the end": ("a\n", FILE_HEADER + "@@ -9,0 +10 @@\n+b\n", "no place"),
    "a diff truncated mid-line": ("a\nb\n", FILE_HEADER + "@@ -1,2 +1,2 @@\n-a\n+roun", "cut off"),
    "a diff truncated after @@": ("a\n", FILE_HEADER + HUNK + "@@ -5 +5 @@\n", "no hunk after"),
    "an open fence": ("a\n", "```diff\n" + FILE_HEADER + HUNK, "not closed"),
    "prose amid changes": ("a\nc\n", FILE_HEADER + HUNK + "and then\n-c\n", "not found"),
    "deleting other lines": ("a\nb\n", "--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "not the whole"),
    "two names": ("a\n", "--- old/f\n+++ new/f\n" + HUNK, "two files"),
    "another file's hunks": (
        "a\n",
        "diff --git a/g b/h\nrename from g\nrename to h\n" + FILE_HEADER + HUNK,
        "names both",
    ),
    "a copy": ("a\n", "diff --git a/f b/g\ncopy from f\ncopy to g\n", "cannot copy"),
    "a binary file": ("a\n", "diff --git a/f b/f\nBinary files a/f and b/f differ\n", "binary"),
    "a symbolic link": (
        "",
        "diff --git a/f b/f\nnew file mode 120000\n--- /dev/null\n+++ b/f\n@@ -0,0 +1 @@\n+g\n",
        "link",
    ),
}


@pytest.mark.parametrize("name", PATCHES)
def test_patch_produces_expected_text(name):
    text, patch, expected = PATCHES[name]
    assert apply_patch(text, patch) == expected


@pytest.mark.parametrize("name", REJECTED_PATCHES)
def test_invalid_patch_is_rejected_with_reason(name):
    text, patch, message = REJECTED_PATCHES[name]
    with pytest.raises(EditError, match=message):
        apply_patch(text, patch)


@pytest.mark.parametrize(
    ("header", "path", "move_to"),
    [
        ("--- f\n+++ f\n", "f", None),
        ("--- a/f\n+++ a/f\n", "a/f", None),
        ("--- a/a/f\n+++ b/a/f\n", "a/f", None),
        ("--- a/x y\t2024-01-01 10:00:00.0 +0100\n+++ b/x y\t2024-01-02 10:00:00.0 +0100\n", "x y", None),
        ("--- f.orig 2024-01-01 10:00:00\n+++ f 2024-01-02 10:00:00\n", "f", None),
        ('--- "a/\\303\\251\\t"\n+++ "b/\\303\\251\\t"\n', "é\t", None),
        ("diff --git i/f w/f\n--- i/f\n+++ w/f\n", "f", None),
        ("diff --git a/f b/f\n", "f", None),
        ("Index: f\n=======\n--- f\t(revision 1)\n+++ f\t(working copy)\n", "f", None),
        ("--- a/f\n+++ b/g\n", "f", "g"),
    ],
)
def test_header_paths_are_parsed(header, path, move_to):
    file_patches = parse_patch((header + HUNK) * 2)
    assert [(file_patch.path, file_patch.move_to, file_patch.apply("a\n").text) for file_patch in file_patches] == [
        (path, move_to, "b\n")
    ] * 2


def test_excessive_line_counts_do_not_consume_next_file_header():
    file_patches = parse_patch(FILE_HEADER + "@@ -1,2 +1,2 @@\n-a\n+b\n--- a/g\n+++ b/g\n" + HUNK)
    assert [file_patch.path for file_patch in file_patches] == ["f", "g"]


def test_rename_mode_change_and_deletion_need_no_text():
    diff = (
        "diff --git a/x y b/z w\nsimilarity index 100%\nrename from x y\nrename to z w\n"
        "diff --git a/r n b/r n\nold mode 100644\nnew mode 100755\n"
        "diff --git a/p b/p\ndeleted file mode 100644\nBinary files a/p and /dev/null differ\n"
    )
    file_patches = parse_patch(diff) + parse_patch(build_v4a_patch("*** Move to: g\n"))
    assert [
        (file_patch.kind, file_patch.path, file_patch.move_to, file_patch.executable, file_patch.edits_text)
        for file_patch in file_patches
    ] == [
        ("update", "x y", "z w", None, False),
        ("update", "r n", None, True, False),
        ("delete", "p", None, None, False),
        ("update", "f", "g", None, False),
    ]


def test_many_anchored_hunks_are_located():
    text = "".join(f"def f{n}():\n\treturn 0\n" for n in range(50))
    patch = build_v4a_patch("".join(f"@@ def f{n}():\n-    return 0\n+    return {n}\n" for n in range(50)))
    assert apply_patch(text, patch) == "".join(f"def f{n}():\n\treturn {n}\n" for n in range(50))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("apply_patch <<'EOF'\n+$x\nEOF\n", (None, "+$x\n")),
        ('cd "my dir" && apply_patch << "END"\np\nEND', ("my dir", "p\n")),
        ("cd a\\ b && applypatch <<-EOF\n\tp\n\tEOF", ("a b", "p\n")),
        ("apply_patch 'it'\\''s\np'", (None, "it's\np")),
        ('apply_patch "a \\"b\\" \\n"', (None, 'a "b" \\n')),
        ("ls -l", None),
        ("echo apply_patch <<EOF\np\nEOF", None),
        ("apply_patch <<EOF\np\nEOF\necho done", None),
        ("apply_patch <<EOF && echo done\np\nEOF", None),
        ("apply_patch <<EOF\np\nEOF\necho done\ncat <<EOF\nEOF", None),
        ("apply_patch <<EOF\np", None),
        ("cd $HOME && apply_patch <<EOF\np\nEOF", None),
        ('apply_patch "$(cat p)"', None),
        ("apply_patch 'p'; echo done", None),
    ],
)
def test_patch_is_extracted_only_from_plain_apply_patch_command(command, expected):
    assert extract_patch_from_command(command) == expected


HEADER_LINES = [
    *("*** Begin Patch", "*** End Patch", "*** Update File: f", "*** Add File: f", "*** Delete File: f"),
    *("*** Move to: g", "*** End of File", "diff --git a/f b/f", "diff --git ", "rename from f", 'rename to "\\7"'),
    *("--- a/f", "+++ b/f", "--- /dev/null", "+++ /dev/null", "new mode 100755", "```", "<<EOF", "EOF"),
]
HUNK_LINES = ["@@", "@@ a", "@@ \u00a0x", "@@ -1 +1 @@", "@@ -0,0 +1 @@ b", "\\ No newline", "", " ...", "-...", "+..."]
hunk_lines = st.sampled_from(HUNK_LINES) | st.builds(
    str.__add__, st.sampled_from(" +-"), texts.map(lambda text: text[:3])
)
patches = st.one_of(
    st.text(),
    st.lists(st.sampled_from(HEADER_LINES) | hunk_lines).map("\n".join),
    st.lists(hunk_lines).map(lambda lines: build_v4a_patch("\n".join(lines) + "\n")),
    st.lists(hunk_lines).map(lambda lines: FILE_HEADER + "\n".join(lines)),
)


@given(patches, texts)
def test_any_patch_applies_or_raises_edit_error(patch, text):
    try:
        for file_patch in parse_patch(patch):
            assert file_patch.path
            file_patch.apply("" if file_patch.kind == "add" else text)
    except EditError as error:
        assert str(error)


def test_epoch_timestamp_marks_missing_file():
    epoch = "\t1970-01-01 00:00:00.000000000 +0000"
    now = "\t2024-05-06 07:08:09.000000000 +0000"
    diff = f"--- a/f{epoch}\n+++ b/f{now}\n@@ -0,0 +1 @@\n+a\n--- a/g{now}\n+++ b/g{epoch}\n@@ -1 +0,0 @@\n-a\n"
    assert [(file_patch.kind, file_patch.path) for file_patch in parse_patch(diff)] == [("add", "f"), ("delete", "g")]
