"""A download is retried while the server is busy or does not respond."""

import time

import pytest


@pytest.fixture
def recipe(plain, server, cache, monkeypatch):
    monkeypatch.setattr("hipbuild.base.network.download.FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr("hipbuild.base.network.download.TIMEOUT_SECONDS", 2)
    archive, sha256 = plain.sdist(server.folder)
    return plain.recipe(source=f'url = "{server.url}/{archive.name}"\nsha256 = "{sha256}"')


def test_each_temporary_failure_is_retried(hipbuild, recipe, server):
    server.troubles += [(429, {}), (500, {}), None, (502, {}), (503, {})]
    hipbuild.ok("fetch", recipe, "--arch=gfx90a")
    assert len(server.requests) == 6


def test_retry_after_is_honoured(hipbuild, recipe, server):
    server.troubles.append((429, {"Retry-After": "2"}))
    start = time.monotonic()
    hipbuild.ok("fetch", recipe, "--arch=gfx90a")
    assert time.monotonic() - start >= 2
    assert "HTTP 429; trying again in 2 s" in hipbuild.last.err


@pytest.mark.parametrize(
    ("answer", "requests"), [((503, {}), 7), ((429, {"Retry-After": "86400"}), 1), ((404, {}), 1)]
)
def test_the_final_error_has_the_servers_status(hipbuild, recipe, server, answer, requests):
    server.troubles += [answer] * 20
    error = hipbuild.fails(3, "fetch", recipe, "--arch=gfx90a")
    assert f"HTTP {answer[0]}" in error["detail"]
    assert len(server.requests) == requests
