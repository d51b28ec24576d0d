"""A private index has version 1.0 of a package, and a public one has a stranger's 99.0."""

import io
import os
import sys
import tarfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support.command import call
from support.compiled import wheel_of
from support.server import serving
from support.servers import free_port
from support.wheels import make_wheel, write_project_page

from hipbuild.base.bundled_programs import bundled
from hipbuild.base.errors import MissingError
from hipbuild.base.files import sha256_of, write_script
from hipbuild.base.network.indexes import find_indexes
from hipbuild.base.settings.load import load_settings
from hipbuild.builder.plan.requirements import Resolver
from hipbuild.builder.source.provider import FetchOptions
from hipbuild.builder.source.select import provider_for
from hipbuild.recipe.model import Source
from hipbuild.rocm.interpreter import find_interpreter
from hipbuild.tools.published import inspect_published

# The variables for the private index and for the public one.
UV = ("UV_INDEX", "UV_DEFAULT_INDEX")
PIP_EXTRA = ("PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL")
PIP_DEFAULT = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL")


def publish_sdist(index, version):
    """Create an sdist with dynamic metadata, whose backend writes a file if it runs."""
    members = {
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend = "b"\nbackend-path = ["."]',
        "b.py": f"open({str(Path('backend-ran').absolute())!r}, 'w')",
        "version": version,
    }
    path = index / f"tiny/tiny-{version}.tar.gz"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, text in members.items():
            info = tarfile.TarInfo(f"tiny-{version}/{name}")
            info.size = len(text.encode())
            archive.addfile(info, io.BytesIO(text.encode()))
    write_project_page(path.parent)
    return path


@pytest.fixture
def private(tmp_path, index, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    publish_sdist(index, "99.0")
    with serving(tmp_path / "private") as server:
        publish_sdist(server.folder, "1.0")
        make_wheel(server.folder, "tiny", "1.0", {})
        yield server
    assert not Path("backend-ran").exists()


@pytest.fixture
def configure(server, monkeypatch):
    def set_variables(names, url):
        monkeypatch.setenv(names[0], url)
        monkeypatch.setenv(names[1], f"{server.url}/simple")

    return set_variables


def sdist_version(requirement="tiny", sha256=None):
    source = Source(pypi=requirement, sha256=sha256)
    provider_for(source, Path.cwd(), FetchOptions.of(load_settings())).copy_to(
        Path("copy").absolute()
    )
    return Path("copy/version").read_text()


def requirement_version(requirement="tiny"):
    python = find_interpreter(sys.executable, Path.cwd())
    resolver = Resolver(settings=load_settings(), interpreter=python, recipe="a", update=False)
    return str(Requirement(*resolver.pin([requirement]).pins).specifier).removeprefix("==")


def wheel_version():
    return inspect_published("pypi:tiny", (), load_settings(), with_kernels=False).path.split("-")[
        1
    ]


@pytest.mark.parametrize("variables", [UV, PIP_EXTRA, PIP_DEFAULT], ids=lambda names: names[0])
@pytest.mark.parametrize("status", [401, 403, 503, None])
def test_a_failing_private_index_stops_every_lookup(private, configure, variables, status):
    private.troubles = [(status, {})] * 99
    url = private.url if status else f"http://127.0.0.1:{free_port()}"
    configure(variables, url.replace("//", "//me:expired@"))
    codes = []
    for look_up in (sdist_version, requirement_version, wheel_version):
        with pytest.raises(MissingError) as raised:
            look_up()
        codes.append(raised.value.code)
        assert "expired" not in raised.value.detail
    assert codes == ["source-unreachable", "requirements-unavailable", "index-unreachable"]


def test_a_denial_from_pips_last_index_counts_too(private, configure):
    private.credentials = "me:secret"
    configure(PIP_DEFAULT, private.url)
    for look_up in (sdist_version, requirement_version):
        with pytest.raises(MissingError) as raised:
            look_up()
        assert "401 Unauthorized" in raised.value.detail


@pytest.mark.parametrize("variables", [UV, PIP_EXTRA, PIP_DEFAULT], ids=lambda names: names[0])
def test_the_private_package_wins_over_a_higher_version(private, configure, variables):
    private.credentials = "me:p@ss"
    configure(variables, private.url.replace("//", "//me:p%40ss@"))
    assert [sdist_version(), requirement_version()] == ["1.0", "1.0"]


@pytest.mark.parametrize("variables", [PIP_EXTRA, PIP_DEFAULT], ids=lambda names: names[0])
@pytest.mark.parametrize("login", ["", "me:secret@"])
def test_a_proxy_of_pypi_is_searched_last(private, server, index, monkeypatch, variables, login):
    make_wheel(index, "pip", "1.0", {})
    monkeypatch.setenv(variables[0], private.url)
    monkeypatch.setenv(variables[1], server.url.replace("//", f"//{login}") + "/simple")
    assert [sdist_version(), requirement_version()] == ["1.0", "1.0"]


def test_an_unreachable_default_index_stops_the_search_without_credentials_too(private, configure):
    configure(PIP_DEFAULT, f"http://127.0.0.1:{free_port()}")
    for look_up in (sdist_version, requirement_version):
        with pytest.raises(MissingError):
            look_up()


@pytest.mark.parametrize("variable", ["UV_INDEX", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"])
def test_the_teams_wheelhouse_does_not_hide_an_sdist(hipbuild, index, monkeypatch, variable):
    publish_sdist(index, "1.0")
    make_wheel(Path("given"), "tiny", "1.0+rocm", {})
    hipbuild.ok("index", "add", "given/tiny", "--arch=gfx90a")
    place = "files/tiny" if variable == "PIP_FIND_LINKS" else "any/gfx90a/simple"
    monkeypatch.setenv(variable, Path("wheels", place).absolute().as_uri())
    assert sdist_version() == "1.0"


def test_a_denied_indirect_requirement_runs_no_strangers_backend(private, configure, tmp_path):
    make_wheel(tmp_path, "direct", "1.0", {}, metadata="Requires-Dist: tiny\n")
    private.credentials = "me:secret"
    configure(PIP_EXTRA, private.url)
    with pytest.raises(MissingError) as raised:
        requirement_version(f"direct @ {next(tmp_path.glob('direct/*.whl')).as_uri()}")
    assert "renew its credentials" in raised.value.hint


def test_pips_next_index_supplies_a_version_that_the_first_does_not_have(private, configure, index):
    make_wheel(index, "tiny", "2.0", {})
    configure(PIP_EXTRA, private.url)
    assert requirement_version("tiny==2.0") == "2.0"


def test_a_private_name_with_no_sdist_is_not_looked_up_elsewhere(private, configure):
    (private.folder / "tiny/tiny-1.0.tar.gz").unlink()
    write_project_page(private.folder / "tiny")
    configure(PIP_EXTRA, private.url)
    with pytest.raises(MissingError) as raised:
        sdist_version()
    assert f"only {private.url}" in raised.value.detail


def test_find_links_come_before_the_index(private, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", f"{private.url}/tiny/")
    assert sdist_version() == "1.0"


@pytest.mark.parametrize(("status", "ignored"), [(404, []), (403, [403])])
def test_an_index_without_the_name_is_skipped(private, status, ignored):
    private.troubles = [(status, {})] * 99
    Path("uv.toml").write_text(f'[[index]]\nurl = "{private.url}"\nignore-error-codes = {ignored}')
    assert sdist_version() == "99.0"


@pytest.mark.parametrize("place", ["netrc", "URL", "token", "variables", "keyring", "uv auth"])
def test_files_download_with_the_users_credentials(private, configure, monkeypatch, place):
    private.credentials = "secret:" if place == "token" else "me:secret"
    login = {"URL": "me:secret@", "token": "secret@", "keyring": "me@"}.get(place, "")
    configure(UV, "lab=" + private.url.replace("//", f"//{login}"))
    if place in ("netrc", "URL"):  # The URL's password has precedence.
        password = "secret" if place == "netrc" else "stale"
        Path("netrc").write_text(f"machine 127.0.0.1 login me password {password}\n")
        monkeypatch.setenv("NETRC", str(Path("netrc").absolute()))
    elif place == "variables":
        monkeypatch.setenv("UV_INDEX_LAB_USERNAME", "me")
        monkeypatch.setenv("UV_INDEX_LAB_PASSWORD", "secret")
    elif place == "keyring":
        write_script(Path("bin/keyring"), "#!/bin/sh\necho secret\n")
        monkeypatch.setenv("PATH", str(Path("bin").absolute()), prepend=os.pathsep)
        Path("uv.toml").write_text('keyring-provider = "subprocess"')
    elif place == "uv auth":
        monkeypatch.setenv("UV_CREDENTIALS_DIR", str(Path("store").absolute()))
        call(bundled("uv"), "auth", "login", private.url, "--username=me", "--password=secret")
    assert [sdist_version(), wheel_version()] == ["1.0", "1.0"]


def test_a_pinned_hash_finds_an_older_sdist_in_any_index(private, configure, index):
    paths = [publish_sdist(index, version) for version in ("2.0", "3.0", "99.0")]
    links = (f'<a href="{path.name}#sha256={sha256_of(path)}">a</a>' for path in paths)
    (index / "tiny/index.html").write_text("".join(links))
    configure(UV, private.url)
    assert sdist_version(sha256=sha256_of(paths[0])) == "2.0"


@pytest.mark.parametrize(("asked", "warns"), [("tiny", True), ("tiny==1.0", False)])
def test_an_sdist_older_than_the_newest_release_is_reported(hipbuild, index, plain, asked, warns):
    plain.sdist(index / "tiny")
    make_wheel(index, "tiny", "2.0", {})
    hipbuild.wheel(plain.recipe(source=f'pypi = "{asked}"'))
    assert ("sdist of tiny is 1.0, but its newest release is 2.0" in hipbuild.last.err) == warns


def test_a_newer_release_is_reported_if_its_wheels_are_for_one_python(hipbuild, index, plain):
    plain.sdist(index / "tiny")
    tag = "cp{0}{1}-cp{0}{1}-manylinux2014_x86_64".format(*sys.version_info)
    wheel_of(index / f"tiny/tiny-2.0-{tag}.whl", {})
    write_project_page(index / "tiny")
    hipbuild.wheel(plain.recipe(source='pypi = "tiny"'))
    assert "its newest release is 2.0" in hipbuild.last.err


@pytest.mark.usefixtures("no_index_settings")
class TestSettings:
    @pytest.mark.parametrize(("named", "count"), [("own.conf", 0), ("absent.conf", 1)])
    def test_pip_config_file_replaces_the_users_file(self, tmp_path, monkeypatch, named, count):
        (tmp_path / "config/pip").unlink()
        (tmp_path / "config/pip").mkdir()
        (tmp_path / "config/pip/pip.conf").write_text("[install]\nfind-links = https://a.invalid")
        Path("own.conf").touch()
        monkeypatch.setenv("PIP_CONFIG_FILE", named)
        assert find_indexes(load_settings()).find_links.count("https://a.invalid") == count

    def test_a_workspaces_index_applies_to_a_member_and_beside_a_mirror(self, monkeypatch):
        Path("pyproject.toml").write_text(
            '[tool.uv]\nworkspace.members = ["member"]\nindex = [{ url = "https://lab.invalid" }]'
        )
        Path("member").mkdir()
        Path("member/pyproject.toml").write_text("[tool.uv]\npackage = false")
        monkeypatch.setenv("PIP_INDEX_URL", "https://mirror.invalid")
        indexes = find_indexes(load_settings(Path("member").absolute()))
        assert indexes.urls == ("https://lab.invalid", "https://mirror.invalid")
