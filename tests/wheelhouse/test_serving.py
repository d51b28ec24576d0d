"""`index serve`, nginx, and the front page in a browser."""

import hashlib
import html
import http.client
import json
import os
import re
import shlex
import socket
import sys
from pathlib import Path
from urllib.parse import quote

import pytest
from support.command import call
from support.servers import hipbuild_serving, nginx_serving, program
from support.wheels import install, member

JSON = "application/vnd.pypi.simple.v1+json"
INDEX = "/rocm7.2/gfx90a/simple"
MARKUP = '"><script>document.title="x"</script> & <b>bold</b> é'


def fetch(url, path, method="GET", **headers):
    """Send a request with the exact path, which a higher-level client would normalize."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request(method, path, headers={k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


@pytest.fixture
def wheels(hipbuild, add):
    good = add("my_pkg-1+a", "gfx90a", metadata="Requires-Python: >=3.9\n")
    bad = add("my_pkg-1+b", "gfx90a")
    hipbuild.ok("index", "yank", bad["path"], "--reason", MARKUP)
    return good, bad


def test_the_server_implements_the_simple_repository_api(wheels, wheelhouse, tmp_path):
    good, _ = wheels
    content, link = (
        Path(good["path"]).read_bytes(),
        f"/files/my-pkg/{quote(Path(good['path']).name)}",
    )
    with hipbuild_serving(wheelhouse) as url:
        page = fetch(url, f"{INDEX}/my-pkg/", Accept=f"{JSON}, text/html; q=0.01")
        assert (page.headers["Content-Type"], page.headers["Vary"]) == (JSON, "Accept")
        first, second = json.loads(page.body)["files"]
        assert (first["hashes"], first["size"]) == ({"sha256": good["sha256"]}, len(content))
        assert (first["requires-python"], first["yanked"], second["yanked"]) == (
            ">=3.9",
            False,
            MARKUP,
        )
        metadata = fetch(url, f"{link}.metadata").body
        assert metadata == member(good, "METADATA")
        assert first["core-metadata"] == {"sha256": hashlib.sha256(metadata).hexdigest()}
        assert json.loads(fetch(url, f"{INDEX}/", Accept=JSON).body)["projects"] == [
            {"name": "my-pkg"}
        ]

        stored = (wheelhouse / INDEX[1:] / "my-pkg/index.html").read_bytes()
        assert fetch(url, f"{INDEX}/my-pkg/", Accept=f"{JSON};q=0.5, text/*").body == stored
        assert fetch(url, f"{INDEX}/my-pkg/index.html").body == stored
        assert fetch(url, f"{INDEX}/my-pkg/", Accept="image/png").status == 406
        assert fetch(url, f"{INDEX}/My_Pkg/").headers["Location"] == "../my-pkg/"
        assert fetch(url, INDEX).headers["Location"] == "simple/"
        known = {"Accept": JSON, "If_None_Match": page.headers["ETag"]}
        assert (fetch(url, f"{INDEX}/my-pkg/", **known).status, page.headers["Cache-Control"]) == (
            304,
            "no-cache",
        )

        part = fetch(url, link, Range="bytes=-22")
        assert (part.status, part.body) == (206, content[-22:])
        assert "immutable" in part.headers["Cache-Control"]
        assert fetch(url, link, "HEAD").headers["Content-Length"] == str(len(content))
        assert {fetch(url, link, method).status for method in ("PUT", "POST", "DELETE")} == {405}
        for installer in ("pip", "uv"):
            assert install(installer, url + INDEX, "my_pkg", tmp_path / installer) == "1+a"


def test_paths_outside_the_wheelhouse_layout_are_not_served(wheels, wheelhouse):
    (outside := wheelhouse.parent / "outside.whl").write_text("private")
    (wheelhouse / "notes.txt").write_text("private")
    (wheelhouse / "files/my-pkg/link.whl").symlink_to(outside)
    (wheelhouse / "files/linked").symlink_to(outside.parent)
    paths = [
        *("/../outside.whl", "/files/my-pkg/../../../outside.whl", "/notes.txt", "/.lock"),
        *("/files/my-pkg/a%2F..%2F..%2F..%2F..%2Foutside.whl", f"/{outside}", "/files/"),
        *("/files/my-pkg/link.whl", "/files/linked/outside.whl", "/files/my-pkg/a%00.whl"),
        *(f"{INDEX}/absent/", "/rocm9.9/gfx90a/simple/", f"/files/a/{'a' * 5000}.whl"),
    ]
    with hipbuild_serving(wheelhouse) as url:
        assert {path: fetch(url, path).status for path in paths} == dict.fromkeys(paths, 404)


def test_a_port_in_use_is_an_error(hipbuild, wheels):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = hipbuild.fails(3, "index", "serve", "--port", taken.getsockname()[1])
    assert error["code"] == "cannot-listen"


def test_uv_resolves_from_the_metadata_alone(wheels, wheelhouse, server):
    wheelhouse.rename(server.folder / "lab")
    uv = [sys.executable, "-m", "uv", "--no-config", "--no-cache", "pip", "compile", "-"]
    flags = [f"--default-index={server.url}/lab{INDEX}", "--exclude-newer=2100-01-01"]
    assert "my-pkg==1+a" in call(*uv, *flags, input="my-pkg")
    assert [Path(name).suffix for name, _ in server.requests if "/files/" in name] == [".metadata"]


def test_the_front_page_shows_working_commands_behind_nginx(wheels, wheelhouse, tmp_path):
    def rendered(url):
        return call(
            *(
                program("chromium"),
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
            ),
            *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
            *["--no-sandbox"] * (os.geteuid() == 0),
            *(f"--user-data-dir={tmp_path / 'browser'}", "--dump-dom", url),
        )

    with nginx_serving(wheelhouse, tmp_path) as url:
        front, page = rendered(f"{url}/"), rendered(f"{url}{INDEX}/my-pkg/")
        assert "gfx90a (MI210, MI250, MI250X)" in front
        with_uv, with_pip = map(html.unescape, re.findall("<pre>(.*?)</pre>", front))
        assert with_uv == f"hipbuild use my-pkg --arch gfx90a --wheelhouse {url} --via index"
        *start, index, pin = shlex.split(with_pip)
        assert start == ["pip", "install", "--extra-index-url"]
        assert install("pip", index, pin, tmp_path / "site") == "1+a"
    assert "<title>Links for my-pkg</title>" in page
    assert f"</a> yanked: {html.escape(MARKUP, quote=False)}<br>" in page
