"""Projects edited by an earlier release's `use` can still be checked, upgraded and restored."""

import shutil
from pathlib import Path

import pytest

# The directory that the release ran in, and the URL of its fake PyTorch index.
OLD_DIRECTORY, OLD_SERVER = "/srv/team", "http://127.0.0.1:8021"
ORIGINALS = sorted(Path(__file__).parent.glob("*/used/*/*.before"))


@pytest.fixture(params=ORIGINALS, ids=lambda path: f"{path.parents[2].name}-{path.parent.name}")
def edited(request, torch_index, server):
    """The file that `use` edited, in a copy of the release's directory."""
    release = request.param.parents[2]
    shutil.copytree(release, ".", dirs_exist_ok=True)
    file = request.param.relative_to(release).with_suffix("").absolute()
    text = file.read_text().replace(OLD_DIRECTORY, str(Path.cwd()))
    file.write_text(text.replace(OLD_SERVER, server.url))
    return file


def flags_for(file):
    project = file.parent if file.name == "pyproject.toml" else file
    return "--project", project


def test_remove_restores_the_original_file(hipbuild, edited, request):
    hipbuild.ok("use", "--remove", *flags_for(edited))
    expected = Path(f"{edited}.before").read_text()
    if request.node.callspec.id == "0.2.0-site-torch":
        # 0.2.0 did not record whether the user had set these two settings, so they must be kept.
        expected += '\n[tool.uv]\npython-downloads = "never"\nrequired-version = ">=0.9.8"\n'
    assert edited.read_text() == expected


def test_check_reports_a_wheel_that_is_yanked_later(hipbuild, edited, site_module):
    if "site-torch" in edited.read_text():
        site_module()
    flags = (*flags_for(edited), "--wheelhouse", Path("wheelhouse").absolute())
    hipbuild.ok("use", "tiny", "--upgrade", "--arch", "gfx90a", *flags)
    assert "tiny==1.0+rocm.7.2.gfx90a." in edited.read_text()
    hipbuild.ok("use", "--check", *flags)
    hipbuild.ok("index", "yank", "tiny==1.0")
    assert hipbuild("use", "--check", *flags).status == 5
