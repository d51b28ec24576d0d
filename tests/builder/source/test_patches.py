import codecs
from pathlib import Path

import pytest
from support.command import commit_all
from support.project import GREETING_PATCH

from hipbuild.base.errors import BuildError, InputError
from hipbuild.base.files import sha256_of
from hipbuild.builder.source.patch import apply_patch, load_patch

LINES = "".join(f"line {number}\n" for number in range(1, 31))
TWO_HUNKS = """\
--- a/other.txt
+++ b/other.txt
@@ -2,3 +2,3 @@
 line 2
-line 3
+three
 line 4
@@ -20,3 +20,3 @@
 line 20
-line 99
+twenty-one
 line 22
"""
NO_CONTEXT = "--- a/other.txt\n+++ b/other.txt\n@@ -2,0 +3 @@\n+added\n"
NEW_FILE = "--- /dev/null\n+++ b/new/file.txt\n@@ -0,0 +1 @@\n+new\n"
HI = GREETING_PATCH.format("hi")


@pytest.fixture
def tree(plain):
    (plain.folder / "other.txt").write_text(LINES)
    return plain.folder


def apply(tree, content, **expected):
    Path("fix.patch").write_bytes(content if isinstance(content, bytes) else content.encode())
    hashes = {f"{name}.txt": digest for name, digest in expected.items()}
    apply_patch(load_patch(Path("fix.patch"), hashes), tree)


@pytest.mark.parametrize(
    "content",
    [
        HI,
        HI.rstrip(),
        HI.replace(" a/", " ").replace(" b/", " "),
        f"Subject: hi\n\ndiff --git a/tiny/__init__.py b/tiny/__init__.py\n{HI}-- \n2.39\n",
        codecs.BOM_UTF8 + HI.replace("\n", "\r\n").encode(),
        HI.replace("\n", "\r\n").encode("utf-16"),
        HI.replace("\n", "\r").encode(),
    ],
)
def test_a_patch_applies_however_an_editor_saved_it(tree, content):
    apply(tree, content)
    assert b'GREETING = "hi"\nFAREWELL' in (tree / "tiny/__init__.py").read_bytes()


def test_a_patch_copied_from_a_terminal_with_trailing_spaces_is_rejected(tree):
    with pytest.raises(InputError, match="trailing spaces"):
        apply(tree, HI.replace("\n", " \n"))


def test_a_repository_above_the_tree_does_not_make_git_skip_the_patch(tree):
    commit_all(tree.parent)
    apply(tree, f"diff --git a/tiny/__init__.py b/tiny/__init__.py\n{HI}")
    assert '"hi"' in (tree / "tiny/__init__.py").read_text()


def test_a_failure_names_the_file_and_the_hunk_and_changes_nothing(tree):
    with pytest.raises(BuildError, match=r"hunk 2 of other\.txt, at line 20"):
        apply(tree, HI + TWO_HUNKS)
    assert (tree / "other.txt").read_text() == LINES
    assert '"hello"' in (tree / "tiny/__init__.py").read_text()


def test_a_missing_file_is_named(tree):
    with pytest.raises(BuildError, match=r"gone\.txt"):
        apply(tree, TWO_HUNKS.replace("other", "gone"))


def test_a_hunk_without_context_needs_the_files_hash(tree):
    digest = sha256_of(tree / "other.txt")
    with pytest.raises(InputError, match="could apply anywhere") as caught:
        apply(tree, NO_CONTEXT)
    assert digest in caught.value.hint
    with pytest.raises(BuildError, match=rf"other\.txt has the sha256 {digest}"):
        apply(tree, NO_CONTEXT, other="0" * 64)
    apply(tree, NO_CONTEXT + NEW_FILE, other=digest)
    assert (tree / "other.txt").read_text().startswith("line 1\nline 2\nadded\nline 3\n")
    assert (tree / "new/file.txt").read_text() == "new\n"


@pytest.mark.parametrize("content", ["", "<html>404</html>", HI[:-30]])
def test_an_incomplete_diff_is_rejected(tree, content):
    with pytest.raises(InputError, match="diff"):
        apply(tree, content)


def test_a_patch_cannot_write_outside_the_tree(tree):
    with pytest.raises(BuildError):
        apply(tree, NEW_FILE.replace("new/file", "../escaped"))
    assert not (tree.parent / "escaped.txt").exists()


def test_a_missing_patch_file_is_an_error(hipbuild, plain):
    error = hipbuild.wheel_fails(2, plain.recipe('[[patch]]\nfile = "absent.patch"'))
    assert "absent.patch" in error["message"]


def test_a_replacement_without_context_needs_a_hash_unless_it_covers_the_file(tree):
    replacement = "--- a/other.txt\n+++ b/other.txt\n@@ -1 +1 @@\n-line 1\n+one\n"
    with pytest.raises(InputError, match="could apply anywhere"):
        apply(tree, replacement)
    (tree / "other.txt").write_text("line 1\n")
    apply(tree, replacement)
    assert (tree / "other.txt").read_text() == "one\n"
