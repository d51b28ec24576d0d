"""A download outlasts a server that is busy or silent for a while."""

import time

import pytest


@pytest.fixture
def recipe(plain, server, cache, monkeypatch):
    monkeypatch.setattr("hipbuild.base.network.download.FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr("hipbuild.base.network.download.TIMEOUT_SECONDS", 2)
    archive, sha256 = plain.sdist(server.folder)
    return plain.recipe(source=f'url = "{server.url}/{archive.name}"\nsha256 = "{sha256}"')


def test_it_tries_again_after_each_kind_of_trouble(hipbuild, recipe, server):
    server.troubles += [(429, {}), (500, {}), None, (502, {}), (503, {})]
    hipbuild.ok("fetch", recipe, "--arch=gfx90a")
    assert len(server.requests) == 6


def test_it_waits_as_long_as_it_is_asked_to(hipbuild, recipe, server):
    server.troubles.append((429, {"Retry-After": "2"}))
    start = time.monotonic()
    hipbuild.ok("fetch", recipe, "--arch=gfx90a")
    assert time.monotonic() - start >= 2
    assert "HTTP 429; trying again in 2 s" in hipbuild.last.err


@pytest.mark.parametrize(
    ("answer", "requests"), [((503, {}), 7), ((429, {"Retry-After": "86400"}), 1), ((404, {}), 1)]
)
def test_it_gives_up_with_the_servers_answer(hipbuild, recipe, server, answer, requests):
    server.troubles += [answer] * 20
    error = hipbuild.fails(3, "fetch", recipe, "--arch=gfx90a")
    assert f"HTTP {answer[0]}" in error["detail"]
    assert len(server.requests) == requests
