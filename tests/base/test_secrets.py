"""Secrets must be declared, and are never displayed, published or readable by other users."""

import gzip
import os
import shutil
import stat
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from support.command import call, commit_all
from support.servers import hipbuild_serving
from support.wheels import build_environment, make_wheel, manifest, write_project_page

from hipbuild.base.redaction import redactor_for
from hipbuild.base.settings.load import load_settings

pytestmark = pytest.mark.heavy

WITHOUT_ENVIRONMENT = 'exclude = ["tiny/environment.json"]\n'


@pytest.fixture(autouse=True)
def _nothing_hidden_yet(monkeypatch):
    monkeypatch.setattr("hipbuild.base.redaction._replacements", {})


@pytest.fixture
def open_umask():
    before = os.umask(0o002)
    yield
    os.umask(before)


def readable_by_others(directory):
    for path in directory.iterdir():
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode) and mode & 0o011:
            yield from readable_by_others(path)
        elif stat.S_ISREG(mode) and mode & 0o044:
            yield path


def content_of(path):
    """Return a file's path and content, also unpacking wheels, sdists and git objects."""
    content = bytes(path) + path.read_bytes()
    for unpack in (zlib.decompress, gzip.decompress):
        with suppress(zlib.error, OSError):
            content += unpack(path.read_bytes())
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            content += b"".join(map(archive.read, archive.namelist()))
    return content


@pytest.mark.usefixtures("open_umask")
def test_no_secret_appears_in_any_output_or_readable_file(
    hipbuild, plain, index, server, cache, tmp_path, monkeypatch
):
    def private(password):
        return server.url.replace("//", f"//me:made-up-{password}@")

    make_wheel(index, "indexed", "1.0", {})
    make_wheel(server.folder / "made-up-requirement-path", "direct", "1.0", {})
    make_wheel(index, "declared", "1.0", {})
    make_wheel(tmp_path / "home/made-up-user", "local", "1.0", {})
    plain.require(
        f"declared @ {private('pyproject')}/simple/declared/declared-1.0-py3-none-any.whl"
    )
    plain.sdist(server.folder / "made-up-source-path")
    commit_all(plain.folder)
    archive = f"{private('source')}/made-up-source-path/tiny-1.0.tar.gz?t=made-up-source-query"
    repository = "https://me:made-up-git@git.invalid/made-up-git-path/tiny.git"
    call("git", "config", "--global", f"url.{plain.folder}.insteadOf", repository)
    direct = "made-up-requirement-path/direct/direct-1.0-py3-none-any.whl?t=made-up-query"
    requires = [
        "indexed",
        f"direct @ {private('requirement')}/{direct}",
        f"local @ file://{tmp_path}/home/made-up-user/local/local-1.0-py3-none-any.whl",
    ]
    variables = {
        "PIP_INDEX_URL": f"{private('index')}/simple",
        "LICENCE": "made-up-variable\nmade-up-second-line",
        "MIRROR": "https://me:made-up-passed-url@example.org/",
        "UNDECLARED_TOKEN": "made-up-not-passed",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    Path("check.py").write_text(
        "import os\nprint(os.getenv('LICENCE'), os.getenv('UNDECLARED_TOKEN'))"
    )
    Path("hipbuild.toml").write_text(
        'pass-env = ["MIRROR"]\nsecret-env = ["LICENCE"]\narch = "gfx90a"\n'
        '[[build]]\nrecipe = "tiny.toml"\noptions.code = "made-up-matrix-option"\n'
        'options.url = "https://me:made-up-option-url@example.org/"\n'
    )

    def recipe(source, script):
        return plain.recipe(
            '[options]\ncode = { default = "", secret = true }\nurl.default = ""\n'
            '[[check]]\nname = "own"\nscript = "check.py"\nruns = "once"\n'
            f'[wheel]\nrequires = {requires}\nindex = "{private("recipe-index")}/simple"\n'
            f'{WITHOUT_ENVIRONMENT}define.CODE = "{{option.code}}"\nenv.URL = "{{option.url}}"\n'
            'env.API_KEY = "made-up-in-recipe"\nenv.B = "https://example.org/x?t=made-up-env-query"\n'
            f'env.TINY_SCRIPT = "{script}"',
            source=source,
        )

    outputs = []

    def run(status, *arguments):
        result = hipbuild(*arguments)
        assert result.status == status, result.err
        outputs.extend([result.out, result.err])

    for source in (f'url = "{archive}"', f'git = "{repository}"'):
        recipe(source, "echo error: $LICENCE $MIRROR $CMAKE_ARGS $URL $API_KEY $B; false")
        run(4, "build", "--json")
        assert "error: *** *** https://example.org/ " in outputs[-1]
        recipe(source, "env")
        run(0, "build", "--dry-run")
        run(0, "fetch")
        run(0, "build", "--locked")
        run(0, "wheel", "tiny.toml", "-ocode=made-up-flag-option", "--json")
    run(0, "verify", "wheels", "--json")
    run(0, "index", "list", "--json")
    shutil.move(server.folder / "made-up-source-path", tmp_path / "gone")
    recipe(f'url = "{archive}-other"', "env")
    run(3, "wheel", "tiny.toml")
    recipe(f'git = "{private("git")}/made-up-git-path/tiny.git"', "env")
    run(3, "wheel", "tiny.toml")

    with hipbuild_serving("wheels") as url:
        for page in ("", "catalog.json", "catalog/tiny.json", "any/gfx90a/simple/tiny/"):
            response = requests.get(f"{url}/{page}", timeout=60)
            assert response.ok
            outputs.append(response.text)
    kept = [*readable_by_others(cache), *readable_by_others(Path("wheels")), Path("hipbuild.lock")]
    assert {".whl", ".json"} < {path.suffix for path in kept}
    kept += cache.glob("logs/*.log")
    assert [line for text in outputs for line in text.splitlines() if "made-up" in line] == []
    assert [path for path in kept if b"made-up" in content_of(path)] == []


@pytest.mark.usefixtures("open_umask")
def test_files_fetched_with_netrc_are_private(hipbuild, plain, index, server, cache, monkeypatch):
    server.credentials = "me:password"
    Path("netrc").write_text("machine 127.0.0.1 login me password password\n")
    monkeypatch.setenv("NETRC", str(Path("netrc").absolute()))
    make_wheel(index, "helper", "1.0", {"helper.py": "# confidential"})
    plain.require("helper")
    plain.greet("confidential")
    plain.sdist(index / "tiny")
    write_project_page(index / "tiny")
    commit_all(plain.folder)
    repository = "https://git.invalid/tiny.git"
    call("git", "config", "--global", f"url.{plain.folder}.insteadOf", repository)
    archive = f"{server.url}/simple/tiny/tiny-1.0.tar.gz"
    for source in ('pypi = "tiny"', f'url = "{archive}"', f'git = "{repository}"'):
        recipe = plain.recipe('[wheel]\nenv.TINY_SCRIPT = "cat tiny/*.py; false"', source=source)
        hipbuild.wheel_fails(4, recipe)
    hipbuild.ok("fetch", plain.recipe(source='pypi = "tiny"'), "--arch=gfx90a")
    hipbuild.ok("inspect", "pypi:helper")

    def confidential(paths):
        return {p.relative_to(cache).parts[:2] for p in paths if b"confidential" in content_of(p)}

    stored = confidential(path for path in cache.rglob("*") if path.is_file())
    assert stored >= {("private", name) for name in ("downloads", "uv", "requirements")}
    assert list(cache.glob("private/git/*/HEAD"))
    assert confidential(readable_by_others(cache)) == set()


@pytest.mark.usefixtures("open_umask")
@pytest.mark.parametrize("has_private_copies", [False, True])
def test_what_an_earlier_version_fetched_becomes_private(cache, has_private_copies):
    clone = f"git/tiny-{'a' * 12}"
    fetched = [f"{clone}/HEAD", f"{clone}.lock", f"downloads/{'b' * 64}", "uv/archive-v0/a/b.py"]
    fetched += [f"requirements/{'c' * 16}/a.whl", f"torches/{'d' * 16}/a.py", "ccache/0/1/aR"]
    fetched += [f"images/{'e' * 16}.sif"]
    users_own = ["git/thesis-202401011200/one.tex", "images/mine.sif"]
    names = [*fetched, *users_own, f"slurm/hipbuild-tiny-{'f' * 12}/log", "in-use.lock"]
    names += [f"private/{name}" for name in fetched if has_private_copies]
    for name in names:
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_text("content")
    with load_settings().cache_in_use():
        readable = {str(path.relative_to(cache)) for path in readable_by_others(cache)}
    assert readable == {*users_own, "in-use.lock"}
    assert [name for name in fetched if not (cache / "private" / name).exists()] == []


@pytest.mark.usefixtures("open_umask")
@pytest.mark.parametrize(("parent_mode", "mode"), [(None, 0o700), (0o755, 0o700), (0o2775, 0o770)])
def test_the_compiler_cache_is_shared_only_on_request(cache, monkeypatch, parent_mode, mode):
    monkeypatch.delenv("HIPBUILD_COMPILER_CACHE")
    if parent_mode:
        Path("parent").mkdir()
        Path("parent").chmod(parent_mode)
        monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", "parent/compiled")
    settings = load_settings()
    with settings.cache_in_use():
        assert settings.compiler_cache.stat().st_mode & 0o777 == mode
    assert parent_mode or settings.compiler_cache.parent == cache / "private"


def test_a_secret_like_variable_must_be_declared(hipbuild, plain, monkeypatch):
    recipe = plain.recipe()
    monkeypatch.setenv("HIPBUILD_PASS_ENV", "MAX_TOKENS UNSET_TOKEN")
    monkeypatch.setenv("MAX_TOKENS", "128000")
    hint = hipbuild.wheel_fails(2, recipe)["hint"]
    assert all(f'{kind}-env = ["MAX_TOKENS"]' in hint for kind in ("secret", "plain"))
    monkeypatch.setenv("HIPBUILD_PLAIN_ENV", "MAX_TOKENS")
    for value in ("128000", "256000"):
        monkeypatch.setenv("MAX_TOKENS", value)
        assert build_environment(hipbuild.wheel(recipe))["MAX_TOKENS"] == value
    monkeypatch.setenv("HIPBUILD_SECRET_ENV", "MAX_TOKENS")
    assert "in both" in hipbuild.wheel_fails(2, recipe)["message"]


def test_a_secret_like_option_must_be_declared(hipbuild, plain):
    option = '[options.api-token]\ndefault = ""\n'
    hipbuild.wheel(plain.recipe(option))
    error = hipbuild.wheel_fails(2, plain.recipe(option), "-oapi-token=made-up")
    assert "options.api-token.secret = true" in error["hint"]
    assert "made-up" not in hipbuild.last.out
    artifact = hipbuild.wheel(plain.recipe(f"{option}secret = false"), "-oapi-token=public")
    assert manifest(artifact)["variant"]["options"] == {"api-token": "public"}


def test_a_secret_reaches_the_build_and_not_the_key(hipbuild, plain, monkeypatch):
    recipe = plain.recipe(
        f'[options.code]\ndefault = ""\nsecret = true\n[wheel]\n{WITHOUT_ENVIRONMENT}'
        'env.CODE = "{option.code}"\nenv.TINY_SCRIPT = "test $CODE = $LICENCE"'
    )
    monkeypatch.setenv("HIPBUILD_SECRET_ENV", "LICENCE")
    for value, cached in (("made-up-1", False), ("made-up-2", True)):
        monkeypatch.setenv("LICENCE", value)
        assert hipbuild.wheel(recipe, f"-ocode={value}")["cached"] is cached
    shown = hipbuild("recipe", "show", recipe, "--arch=gfx90a", "-ocode=made-up-3")
    assert "{option.code}" in shown.out
    assert "fewer than 6" in hipbuild.wheel_fails(2, recipe, "-ocode=1")["message"]


def test_an_artifact_that_contains_a_secret_is_not_published(
    hipbuild, plain, wheelhouse, monkeypatch
):
    monkeypatch.setenv("HIPBUILD_SECRET_ENV", "LICENCE")
    monkeypatch.setenv("LICENCE", "made-up-1")
    error = hipbuild.wheel_fails(5, plain.recipe())
    assert "the secret LICENCE into tiny/environment.json" in error["message"]
    assert not list(wheelhouse.rglob("*.whl"))


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ('default = "value"', "has a value in the recipe"),
        ("default = 0", "has a value in the recipe"),
        ('default = ""\n[[override]]\nwhen.option.code = ""', "used in a condition"),
        ('default = ""\n[wheel]\nexclude = ["{option.code}"]', "a file name"),
    ],
)
def test_a_secret_option_cannot_have_a_default_or_control_the_recipe(
    hipbuild, plain, tables, cause
):
    recipe = plain.recipe(f"[options.code]\nsecret = true\n{tables}")
    assert cause in hipbuild.wheel_fails(2, recipe)["message"]


def test_check_output_also_hides_undeclared_secret_like_values(tmp_path):
    variables = {"SSH_AUTH_SOCK": str(tmp_path), "GIT_AUTHOR_NAME": "Tester", "USE_TOKEN": "1"}
    variables |= {"AWS_SECRET_ACCESS_KEY": "/abcdef", "PROXY": "http://me:p%40ssword@proxy"}
    text = f"{tmp_path} Tester 1 /abcdef p@ssword"
    assert redactor_for(variables)(text) == f"{tmp_path} Tester 1 *** ***"
