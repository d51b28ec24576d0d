"""The parsers and pure functions behind `use`. These tests start no subprocesses."""

import codecs
from pathlib import Path

import pytest
from support.habits import write

from hipbuild.base.errors import InputError
from hipbuild.base.lockfile import LockedPackage, read_lock
from hipbuild.base.network.indexes import Indexes
from hipbuild.tools.use.comparison import Resolution, check_unchanged
from hipbuild.tools.use.formats import markers
from hipbuild.tools.use.formats.requirements import (
    Line,
    lines_in_order,
    parse_compiled,
    parse_lines,
    read_requirements,
)
from hipbuild.tools.use.formats.text import SIZE_LIMIT
from hipbuild.tools.use.formats.toml import script_table
from hipbuild.tools.use.pins import read_pinned
from hipbuild.tools.use.pip import marks
from hipbuild.tools.use.pip.resolve import forbids_wheel, indexes_for
from hipbuild.tools.use.uv.place import Place

FILE = "tiny-1.0+a-py3-none-any.whl"
QUOTED = FILE.replace("+", "%2B")


@pytest.mark.parametrize(
    ("text", "name", "version"),
    [
        ("Tiny_Thing[a, b] == 1.0+a  # why", "tiny-thing", "1.0+a"),
        ("tiny (>=1,==1.0);os_name=='posix'", "tiny", "1.0"),
        ("\ttiny===1.0\t# why", "tiny", "1.0"),
        ("tiny\\\n  ==1.0 \\\r\n  --hash=sha256:0 --hash sha256:1\n", "tiny", "1.0"),
        ("tiny==${TINY_VERSION}", "tiny", "2.5"),
        (f"tiny @ https://h/{QUOTED}#sha256=0 ; python_version > '3'", "tiny", "1.0+a"),
        (f"tiny@https://me:pw@h/{QUOTED}?token=1", "tiny", "1.0+a"),
        (f"https://me:pw@h/{QUOTED}; python_version >= '3.11'", "tiny", "1.0+a"),
        (f"file:///a/{QUOTED}", "tiny", "1.0+a"),
        (f"./my wheels/{FILE}[fast]", "tiny", "1.0+a"),
        (FILE, "tiny", "1.0+a"),
        ("https://h/tiny-1.0.tar.gz", "tiny", None),
        ("-e git+https://h/other.git@v1#egg=tiny", "tiny", None),
        ("git+ssh://git@h/lab/tiny.git@main", "tiny", None),
        ("--editable=./tiny", None, None),
        (".[dev]", None, None),
        ("# tiny==1.0", None, None),
        ("tiny==${UNSET}", None, None),
    ],
)
def test_a_line_gives_its_package_and_version(text, name, version, monkeypatch):
    monkeypatch.setenv("TINY_VERSION", "2.5")
    line = Line.parse(text)
    assert (line.is_valid, line.name, line.version, line.raw) == (True, name, version, text)


@pytest.mark.parametrize("text", ["a b", "tiny=1.0", "--no-such", "-r", "-f 'x", "<<<<<<< HEAD"])
def test_a_line_that_pip_rejects_is_invalid(text):
    assert not Line.parse(text).is_valid


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n", "\f"])
@pytest.mark.parametrize("has_last_ending", [False, True])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (b"", "latin-1"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_an_edit_and_its_undo_keep_every_byte(ending, has_last_ending, mark, encoding):
    text = ending.join(["# café \\", "tiny<2  # why", "numpy"]) + ending * has_last_ending
    write({"r.txt": mark + text.encode(encoding)})
    (file,) = read_requirements(Path("r.txt"))
    marks.replace_line(file, next(line for line in file.lines if line.name), "tiny==1+a")
    marks.add_line(file, "other==1+a")
    write({"edited.txt": file.as_bytes()})
    (edited,) = read_requirements(Path("edited.txt"))
    assert [line.text for line in edited.lines if line.text] == ["tiny==1+a", "numpy", "other==1+a"]
    for line in reversed(edited.lines.copy()):
        marks.undo_line(edited, line)
    assert edited.as_bytes() == Path("r.txt").read_bytes()


@pytest.mark.parametrize(
    ("text", "former"),
    [
        ("tiny==1+a  # hipbuild\n", ""),
        ("triton-rocm==3.6.0  # hipbuild\r\n", ""),
        ("--find-links vendor  # hipbuild", ""),
        ("tiny==1+a  # hipbuild, in place of: tiny<2  # why\n", "tiny<2  # why"),
        ("a==1+a  # hipbuild, in place of: a==1 \\<newline> --hash=h\n", "a==1 \\\n --hash=h"),
        ("cmake  # hipbuild\n", None),
        ("cmake==3.28  # hipbuild\n", None),
        ("cmake  # hipbuild, in place of: make\n", None),
        ("tiny==1+a  # hipbuild made it\n", None),
        ("tiny==1+a  # for  # hipbuild\n", None),
        ("# tiny==1+a  # hipbuild\n", None),
        ("-r tools.txt  # hipbuild\n", None),
    ],
)
def test_only_the_lines_that_use_wrote_are_recognized(text, former):
    assert marks.former_text(Line.parse(text)) == former


def test_includes_are_read_in_pips_order():
    write(
        {
            "r.txt": "--extra-index-url h://a\n-rsub/b.txt\n--extra-index-url=h://c\n-c 'c d.txt'",
            "sub/b.txt": "-i h://b\n-f links\n--requirement ../r.txt\n",
            "c d.txt": "tiny<2\n",
        }
    )
    files = read_requirements(Path("r.txt").absolute())
    assert [file.is_constraints for file in files] == [False, False, True]
    links = (Path("sub/links").absolute().as_uri(),)
    expected = Indexes(default="h://b", extra=("h://c",), find_links=links)
    assert indexes_for(list(lines_in_order(files)), Indexes()) == expected


@pytest.mark.parametrize("name", ["requirements.txt", "pyproject.toml", "a.py", "environment.yml"])
@pytest.mark.parametrize("flag", ["tiny", "--check"])
def test_a_huge_project_file_is_rejected(hipbuild, name, flag):
    Path(name).write_text("#\n" * (SIZE_LIMIT // 2 + 1))
    assert "the limit for a project" in hipbuild.fails(2, "use", flag, "--project", name)["message"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("environment.yml", "dependencies:\n  - python=3.11\n  - pip:\n    - tiny == 1.0+a\n"),
        ("pixi.toml", '[feature.a.pypi-dependencies]\ntiny = { version = "==1.0+a" }\n'),
        ("pixi.toml", f'[pypi-dependencies]\ntiny = {{ path = "/w/files/tiny/{FILE}" }}\n'),
        ("pyproject.toml", '[tool.pixi.pypi-dependencies]\ntiny = "==1.0+a"\n'),
        ("Dockerfile", "FROM a:b\nRUN pip install 'tiny==1.0+a' numpy\n"),
        ("a.py", '# /// script\n# dependencies = ["tiny==1.0+a"]\n# ///\nX = "other==1"\n'),
        ("pylock.toml", f'[[packages]]\nname = "Tiny"\nwheels = [{{ url = "h/{QUOTED}" }}]\n'),
    ],
)
def test_pins_are_found_in_each_format(name, text):
    Path(name).write_text(text)
    assert list(map(str, read_pinned(Path(name).absolute()).pins)) == ["tiny 1.0+a"]


def test_both_lock_formats_give_the_same_package():
    head = 'name = "tiny"\nversion = "1"\ndependencies = [{ name = "b" }]\n'
    write({"uv.lock": f'[[package]]\n{head}source = {{ registry = "https://me:pw@h/simple" }}'})
    write({"pylock.toml": f'[[packages]]\n{head}index = "https://h/simple"'})
    for name in ("uv.lock", "pylock.toml"):
        (package,) = read_lock(Path(name))
        assert package == LockedPackage("tiny", "1", "https://h/simple")
        assert (package.is_from_index, package.dependencies) == (True, {"b"})


def test_the_output_of_uv_pip_compile_gives_sources_and_dependencies():
    text = f"-e .\n./{FILE}\ntorch==2+rocm7  # via tiny, x\n    # from https://h/rocm7\n"
    tiny, torch = parse_compiled(text)
    assert (tiny.version, tiny.dependencies, torch.source) == (
        "1.0+a",
        {"torch"},
        "https://h/rocm7",
    )


@pytest.mark.parametrize(
    "marker",
    [
        "python_version ~= '3.11'",
        "python_full_version ~= '3.11.2' and os_name == 'posix'",
        "sys_platform == 'linux' or os_name == 'nt' and python_version < '3.12'",
        "(sys_platform == 'linux' or os_name == 'nt') and '3.12' <= python_version",
        "'arm' not in platform_machine and platform_system != 'a or b'",
        "python_version === '3.12'",
    ],
)
def test_the_opposite_of_a_marker_applies_to_all_other_machines(marker):
    machines = markers.machines_of(marker)
    assert machines
    assert markers.machines_of(markers.opposite(marker)) == markers.MACHINES - machines


@pytest.mark.parametrize(
    ("marker", "place"),
    [
        ("extra=='ROCm' and os_name=='posix'", Place(extra="rocm", marker="os_name == 'posix'")),
        ("python_version != '3.10' and python_version != '3.11'", Place()),
        ("os_name == 'a' or os_name == 'b'", Place(marker="os_name == 'a' or os_name == 'b'")),
    ],
)
def test_a_source_marker_determines_its_place(marker, place):
    assert Place.of_source({"marker": marker, "group": "gfx90a"}) == place


def resolution(text):
    """Parse space-separated NAME-VERSION items, each followed by any `>DEPENDENCY` parts."""
    items = (item.split(">") for item in text.split())
    return Resolution(
        rocm=[
            LockedPackage(*pin.split("-"), "", dependencies=frozenset(rest)) for pin, *rest in items
        ]
    )


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ("tiny-9 numpy-2", "tiny-1 numpy-2", None),
        ("numpy-2 six-2", "tiny-1>numpy numpy-1>six six-1", None),
        ("torch-3>nccl nccl-1 torchvision-2", "torch-2 torchvision-1", None),
        ("peft-2>tiny tiny-9", "peft-1>tiny tiny-1", "peft 2 would become 1"),
        ("numpy-2", "tiny-1 numpy-3", "numpy 2 would become 3"),
    ],
)
def test_only_the_wheels_torch_and_their_dependencies_may_change(before, after, change):
    try:
        check_unchanged(resolution(before), resolution(after), ["tiny"])
    except InputError as error:
        found = error.detail
    else:
        found = None
    assert found == change


def test_a_windows_script_with_comments_after_its_metadata_is_read():
    """An ambiguous line-ending pattern used to take exponential time in the number of comments."""
    text = '# /// script\r\n# dependencies = ["a"]\r\n# ///\r\n' + "# A licence.\r\n" * 100
    assert script_table(text, Path("a.py")) == {"project": {"dependencies": ["a"]}}


@pytest.mark.parametrize(
    ("text", "is_forbidden"),
    [
        ("--no-binary other", False),
        ("--no-binary other,Ti_ny", True),
        ("--no-binary :all:\n--only-binary ti-ny", False),
        ("--only-binary :all:\n--no-binary ti-ny", True),
        ("--no-binary :all:\n--no-binary :none:", False),
    ],
)
def test_the_last_binary_option_wins(text, is_forbidden):
    assert forbids_wheel([(None, line) for line in parse_lines(text)], "ti-ny") == is_forbidden
