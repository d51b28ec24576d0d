import codecs
from pathlib import Path

import pytest

from hipbuild.base.errors import InputError
from hipbuild.base.network.indexes import find_indexes
from hipbuild.base.settings.load import load_settings


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_settings_sources_override_in_priority_order(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "site"))
    write(tmp_path / "site/hipbuild/hipbuild.toml", "jobs = 1")
    assert load_settings().jobs == 1
    write(tmp_path / "config/hipbuild/hipbuild.toml", "jobs = 2")
    assert load_settings().jobs == 2
    write(Path("pyproject.toml"), "[tool.hipbuild]\njobs = 3")
    assert load_settings().jobs == 3
    write(Path("hipbuild.toml"), "jobs = 4")
    assert load_settings().jobs == 4
    monkeypatch.setenv("HIPBUILD_JOBS", "5")
    assert load_settings(jobs=None).jobs == 5
    assert load_settings(jobs=6).jobs == 6


def test_relative_paths_resolve_against_their_config_file(tmp_path, monkeypatch):
    project = Path.cwd()
    write(tmp_path / "config/hipbuild/hipbuild.toml", 'recipe-dirs = ["mine"]')
    write(project / "hipbuild.toml", 'wheelhouse = "../out"\nrocm = "sdk/rocm"')
    (project / "deep").mkdir()
    monkeypatch.chdir(project / "deep")
    settings = load_settings()
    assert settings.wheelhouse == tmp_path / "out"
    assert settings.rocm == str(project / "sdk/rocm")
    assert settings.recipe_dirs == (tmp_path / "config/hipbuild/mine",)
    assert load_settings(wheelhouse="here").wheelhouse == project / "deep/here"


def test_the_default_wheelhouse_is_beside_the_nearest_project_file(monkeypatch):
    write(Path("inner/pyproject.toml"), "")
    Path("inner/src").mkdir()
    expected = Path("inner/wheels").absolute()
    monkeypatch.chdir("inner/src")
    assert load_settings().wheelhouse == expected


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + b'# caf\xc3\xa9\r\narch = "MI210"\r\n',
        'arch = "MI210"\r\n'.encode("utf-16"),
        b'# old Mac\rarch = ["MI210"]',
    ],
)
def test_common_encodings_and_line_endings_are_accepted(content):
    Path("hipbuild.toml").write_bytes(content)
    assert load_settings().arch == ("MI210",)


@pytest.mark.parametrize(
    ("content", "message", "hint"),
    [
        (b"cache_dir = 'x'", "unknown key cache_dir", "did you mean cache-dir?"),
        (
            b"jobs = 'many'",
            "expected an integer, got a string, in `jobs`",
            "docs/reference/settings.md",
        ),
        (b"schema = 2\nnew = 1", "has schema 2", "upgrade hipbuild"),
        (b"arch = gfx90a", "not valid TOML", "quotes"),
        (b"\n# caf\xe9", "line 2 is not UTF-8", "save the file as UTF-8"),
        (b"runtime-paths = ['lib']", "lib is not a single absolute path", "library directory"),
        (b"runtime-paths = ['/a::/b']", "is not a single absolute path", "library directory"),
    ],
)
def test_an_invalid_file_gives_an_error_with_a_hint(content, message, hint):
    Path("hipbuild.toml").write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        load_settings()
    assert hint in caught.value.hint


def test_an_invalid_variable_is_named_in_the_error(monkeypatch):
    monkeypatch.setenv("HIPBUILD_OFFLINE", "perhaps")
    with pytest.raises(InputError, match="HIPBUILD_OFFLINE"):
        load_settings()


def test_runtime_paths_inside_the_managed_toolchain_are_rejected(no_toolchains):
    with pytest.raises(InputError, match="managed toolchain"):
        load_settings(runtime_paths=[f"{no_toolchains}/rocm-7.2.4/usr/lib"])


@pytest.mark.usefixtures("no_index_settings")
def test_index_settings_override_in_priority_order(tmp_path, monkeypatch):
    def default():
        return find_indexes(load_settings()).default

    assert default() is None
    write(tmp_path / "pip.conf", "[global]\nindex_url = https://pip-file.invalid\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert default() == "https://pip-file.invalid"
    write(Path("uv.toml"), '[[index]]\nurl = "https://uv-file.invalid"\ndefault = true')
    assert default() == "https://uv-file.invalid"
    for variable in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "HIPBUILD_INDEX_URL"):
        monkeypatch.setenv(variable, f"https://{variable}.invalid")
        assert default() == f"https://{variable}.invalid"


@pytest.mark.usefixtures("no_index_settings")
def test_uv_indexes_get_credentials_and_explicit_indexes_are_skipped(monkeypatch):
    write(
        Path("pyproject.toml"),
        '[[tool.uv.index]]\nname = "my-lab"\nurl = "https://lab.invalid/simple"\n'
        '[[tool.uv.index]]\nname = "torch"\nurl = "https://torch.invalid"\nexplicit = true\n',
    )
    monkeypatch.setenv("UV_INDEX_MY_LAB_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_MY_LAB_PASSWORD", "p@ss")
    assert find_indexes(load_settings()).extra == ("https://me:p%40ss@lab.invalid/simple",)


def test_a_setting_below_a_table_gets_a_hint_to_move_it(hipbuild):
    Path("hipbuild.toml").write_text('[[build]]\nrecipe = "a"\nslurm-gpus.MI210 = "--gres=gpu"\n')
    assert "to the top of the file" in hipbuild.fails(2, "build")["hint"]
