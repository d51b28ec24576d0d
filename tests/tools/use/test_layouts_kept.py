"""Editing pyproject.toml adds lines, and leaves the existing lines unchanged."""

import codecs
from pathlib import Path

import pytest

from hipbuild.tools.use.uv import editing
from hipbuild.tools.use.uv.pyproject import Pyproject

HEAD = "# top\n[project]\nname='p'   # odd\ndependencies = [\n  'a',  # why\n  # b is gone\n]\n"
LAYOUTS = {
    "no tool": "",
    "no last newline": "[tool.ruff]\nfix=true",
    "sources only": "[tool.uv.sources]\n# mine\na = {git='x'}\n\n# lint\n[tool.ruff]\nfix=true\n",
    "out of order": "[tool.uv]\npackage=false\n[b]\nx=1\n[tool.uv.sources]\na={path='a'}\n",
    "tools apart": "[tool.a]\nx=1\n[build-system]\nrequires=[]\n[tool.b]\nx=1\n",
    "an index": "[[tool.uv.index]]\nname='x' # lab\nurl='u'\n\n[tool.ruff]\nfix=true\n",
    "a source with a header": "[tool.uv.sources.a]\ngit='x'\n",
    "dotted in uv": "[tool.uv]\nsources.a = {path='a'}\npackage=false\n",
    "dotted in tool": "[tool]\nuv.package=false\nother.x=1\n",
    "inline": "[tool.uv]\nindex = [\n  {name='x', url='u'}, # lab\n]\n",
}


def edited(content):
    Path("pyproject.toml").write_bytes(content)
    project = Pyproject.read(Path.cwd())
    editing.require(project, "tiny", "1+a")
    editing.route(project, "tiny", [{"index": project.ensure_index('it\'s "é"', "lab")}])
    project.exclude(["torch"])
    return project.as_bytes()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_existing_lines_are_preserved(layout):
    text = HEAD + LAYOUTS[layout]
    lines = iter(edited(text.encode()).decode().splitlines())
    assert [line for line in text.splitlines() if line not in lines] == []


def test_a_bom_and_crlf_line_endings_are_preserved():
    windows = codecs.BOM_UTF8 + HEAD.replace("\n", "\r\n").encode()
    assert edited(windows) == codecs.BOM_UTF8 + edited(HEAD.encode()).replace(b"\n", b"\r\n")


def test_new_entries_are_formatted_like_uv_add():
    assert edited(b'[project]\nname = "p"\ndependencies = []\n').decode().splitlines()[2:] == [
        *("dependencies = [", '    "tiny==1+a",', "]", ""),
        *("[tool.uv]", 'exclude-dependencies = ["torch"]', ""),
        *("[tool.uv.sources]", 'tiny = { index = "lab" }', ""),
        *("[[tool.uv.index]]", 'name = "lab"', 'url = "it\'s \\"é\\""', "explicit = true"),
    ]


@pytest.mark.parametrize("end", ["", "\r\n\n\n"])
def test_mixed_line_endings_and_trailing_newlines_are_preserved(end):
    start = b"# top  \r\n[tool.uv]\r\npackage=false\n\n"
    last = b"[tool.ruff]\r\nfix=true" + end.encode()
    content = edited(HEAD.encode() + start + last)
    assert (b"# top  \r\n[tool.uv]\r\npackage=false\n" in content, content.endswith(last)) == (
        True,
        True,
    )
