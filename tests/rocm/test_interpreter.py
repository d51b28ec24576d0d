"""`--python` accepts the same requests as uv's `--python`."""

import sys
from pathlib import Path

import pytest
from support.command import call

from hipbuild.base.errors import InputError
from hipbuild.rocm.interpreter import find_interpreter

VERSION = "{}.{}".format(*sys.version_info)


@pytest.mark.parametrize("asked", [VERSION, f"cpython@{VERSION}", f"=={VERSION}.*", ">=3.9"])
def test_a_version_finds_the_projects_venv_first(asked):
    call(sys.executable, "-m", "venv", "--without-pip", "project/.venv")
    project = Path("project").absolute()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "/usr/bin")
        assert find_interpreter(asked, project).scripts_dir == project / ".venv/bin"


def test_a_version_is_found_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).resolve().parent))
    assert find_interpreter(VERSION, Path.cwd()).version == sys.version_info[:2]


def test_a_missing_version_is_not_downloaded():
    with pytest.raises(InputError, match=r"Python 3\.99 not found") as caught:
        find_interpreter("3.99", Path.cwd())
    assert "uv python install 3.99" in caught.value.hint
