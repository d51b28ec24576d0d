"""The installer's bookkeeping, on tiny packages from a loopback archive. Nothing is compiled."""

import io
import json
import os
import platform
import shutil
import tarfile
import threading
from collections import namedtuple
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.needs import need, program

from hipbuild.base import process
from hipbuild.base.errors import MissingError
from hipbuild.base.files import sha256_of
from hipbuild.base.network.download import _Retry, download_to
from hipbuild.base.records import write_record
from hipbuild.base.settings.load import load_settings
from hipbuild.builder.plan.torch_components import components_for_torch
from hipbuild.rocm.toolchain.debian import install
from hipbuild.rocm.toolchain.debian.archives import Archives
from hipbuild.rocm.toolchain.debian.install import DebianToolchain
from hipbuild.rocm.toolchain.debian.pins import Component, DebianPackage, DebianPins, load_pins
from hipbuild.rocm.toolchain.debian.unpack import unpack

LIB = "usr/lib/x86_64-linux-gnu"
CONTENTS = {
    "compiler": {
        "usr/lib/llvm-22/bin/clang++": b"",
        "usr/lib/llvm-22/amdgcn/bitcode/ocml.bc": b"",
        "usr/share/hip/version": b"HIP_VERSION_MAJOR=7\nHIP_VERSION_MINOR=2\n",
        f"{LIB}/libamdhip64.so": b"",
    },
    "libc": {f"{LIB}/libc.so.6": b"", "usr/include/stdio.h": b""},
    "blas": {
        f"{LIB}/libblas.so": os.urandom(500_000),
        f"{LIB}/blas/5/library/TensileLibrary_lazy_gfx90a.dat": b"a list",
        f"{LIB}/blas/5/library/Kernels_gfx90a.hsaco": b"kernels",
    },
    "solver": {f"{LIB}/libsolver.so": b""},
}
SNAPSHOT = "20261030T000000Z"


def write_deb(path, contents):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:xz", preset=0) as archive:
        for name, content in contents.items():
            info = tarfile.TarInfo(f"./{name}")
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    parts = {"debian-binary": b"2.0\n", "control.tar.xz": b"odd", "data.tar.xz": data.getvalue()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"!<arch>\n"
        + b"".join(
            f"{name:48}{len(part):<10}`\n".encode() + part + b"\n" * (len(part) % 2)
            for name, part in parts.items()
        )
    )


@pytest.fixture
def pins(server, no_toolchains, tmp_path, monkeypatch):
    packages = {}
    for name, contents in CONTENTS.items():
        file = f"pool/{name}_1+dfsg~exp1.deb"
        write_deb(deb := server.folder / "mirror" / file, contents)
        packages[name] = DebianPackage(
            file=file,
            sha256=sha256_of(deb),
            size=deb.stat().st_size,
            installed_size=10**6,
            private=name == "libc",
        )
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list";\nDir::Etc::SourceParts "/nonexistent";\n'
        f'Dir::Etc::Parts "/nonexistent";\nAcquire::http::User-Agent "configured apt";\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setenv("HIPBUILD_DEBIAN_MIRROR", f"{server.url}/mirror")
    monkeypatch.setenv("HIPBUILD_DEBIAN_SNAPSHOT", f"{server.url}/snapshot")
    return DebianPins(
        rocm="7.2.4",
        hip="7.2",
        snapshot=SNAPSHOT,
        compiler=("compiler", "libc"),
        components={"hipblas": Component(build=("blas",), runtime=("solver",))},
        packages=packages,
    )


def opened(pins):
    return DebianToolchain.default(load_settings(), pins)


def fetched(server):
    return [path.replace("/pool/", " ").partition("_")[0] for path, _ in server.requests]


def test_a_build_gets_no_kernels_and_no_large_library_that_it_does_not_link(pins, server):
    pins.packages["solver"] = replace(small := pins.packages["solver"], size=10**9)
    folder = opened(pins).provide(["hipblas"], runtime=True, lean=True).library_dir
    assert "/mirror solver" not in fetched(server)
    assert [path.suffix for path in folder.glob("blas/5/library/*")] == [".dat"]
    assert (opened(pins).download_size(["hipblas"]), opened(pins).can_run(["hipblas"])) == (
        0,
        False,
    )

    pins.packages["solver"], library = small, (folder / "libblas.so").stat()
    toolchain = opened(pins)
    write_record(toolchain.home / "toolchain.json", replace(toolchain.stored, pins=pins))
    opened(pins).provide(["hipblas"], runtime=True)
    assert (folder / "blas/5/library/Kernels_gfx90a.hsaco").read_bytes() == b"kernels"
    assert (folder / "libblas.so").stat().st_ctime_ns == library.st_ctime_ns
    assert opened(pins).can_run(["hipblas"])


def test_at_most_four_packages_download_at_once(pins, monkeypatch):
    names, lock, running, peak = [f"copy{n}" for n in range(12)], threading.Lock(), set(), []
    pins.packages.update(dict.fromkeys(names, pins.packages["solver"]))
    pins.components["many"] = Component(build=tuple(names), runtime=())
    fetch, four_have_begun = Archives.fetch, threading.Event()

    def counted(archives, package, file, advance):
        with lock:
            running.add(file)
            peak.append(len(running))
        if len(running) == 4:
            four_have_begun.set()
        assert four_have_begun.wait(60)
        fetch(archives, package, file, advance)
        running.remove(file)

    monkeypatch.setattr(Archives, "fetch", counted)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})  # The copies contain the same file.
    opened(pins).provide(["many"])
    assert max(peak) == 4


def test_only_what_is_needed_is_fetched_and_only_once(pins, server):
    opened(pins).provide(())
    assert sorted(fetched(server)) == ["/mirror compiler", "/mirror libc"]
    opened(pins).provide(["hipblas"])
    opened(pins).provide(["hipblas"])
    assert fetched(server)[2:] == ["/mirror blas"]
    opened(pins).provide(["hipblas"], runtime=True)
    assert fetched(server)[3:] == ["/mirror solver"]


@pytest.mark.parametrize(
    "later_fields",
    [["has_run_directory"], ["has_run_directory", "is_linkable", "without_kernels"]],
    ids=["0.2.0", "0.1.0"],
)
def test_an_earlier_toolchain_gets_its_run_directory(pins, later_fields):
    toolchain = opened(pins).provide(())
    shutil.rmtree(toolchain.private_dir / "run")
    file = toolchain.root.parent / "toolchain.json"
    stored = json.loads(file.read_text())
    file.write_text(json.dumps({k: v for k, v in stored.items() if k not in later_fields}))
    assert (opened(pins).provide(()).run_dir / "libc.so.6").readlink() == Path("../libc.so.6")


def test_an_earlier_toolchain_gains_the_components_of_later_pins(pins, server, monkeypatch):
    earlier = replace(pins, components={}, packages={n: pins.packages[n] for n in pins.compiler})
    opened(earlier).provide(())
    assert opened(earlier).unavailable_components(["hipblas"]) == ["hipblas"]
    server.requests.clear()

    monkeypatch.setattr(install, "load_pins", lambda: pins)
    assert (opened(pins).provide(["hipblas"]).library_dir / "libblas.so").exists()
    assert fetched(server) == ["/mirror blas"]
    # An earlier hipbuild reads these, and must know what to hide from its builds.
    assert opened(pins).stored.pins == pins


def test_a_file_that_two_packages_ship_comes_from_its_owner(pins):
    pins.packages["blas"] = replace(pins.packages["blas"], paths=(f"{LIB}/blas",))
    directory = opened(pins).provide(["hipblas"]).library_dir
    assert [path.name for path in directory.glob("*blas*")] == ["blas"]


@pytest.mark.parametrize(
    ("read_only", "offline", "gets_all"),
    [(False, False, True), (True, False, False), (False, True, False)],
)
def test_torch_builds_work_if_torch_deps_cannot_be_installed(pins, read_only, offline, gets_all):
    pins.components["torch-deps"] = Component(build=("solver",), runtime=())
    toolchain = opened(pins)
    assert "torch-deps" in components_for_torch(toolchain, offline=offline)
    toolchain.provide(["hipblas"])
    toolchain = DebianToolchain.open(toolchain.home, toolchain.settings, read_only=read_only)
    assert ("torch-deps" in components_for_torch(toolchain, offline=offline)) == gets_all


def test_non_rocm_libraries_are_hidden_from_builds(pins):
    home = opened(pins).provide(()).root.parent
    assert {path.relative_to(home).parts[0] for path in home.rglob("libc.*")} == {"private"}
    assert not list(home.rglob("stdio.h"))
    assert not list(home.rglob("*.deb"))


def test_the_identity_does_not_depend_on_what_else_is_installed(pins):
    before = opened(pins).identity(())
    opened(pins).provide(["hipblas"])
    assert opened(pins).identity(()) == before != opened(pins).identity(["hipblas"])


@pytest.mark.parametrize("through_a_list", [False, True])
def test_apt_comes_first_with_its_own_settings(pins, server, tmp_path, through_a_list):
    program("apt-get")
    need(platform.freedesktop_os_release()["ID"] == "debian", "Debian, where alone apt is used")
    shutil.copytree(server.folder / "mirror", server.folder / "apt")
    (server.folder / "apt" / pins.packages["libc"].file).unlink()
    (tmp_path / "mirrors").write_text(f"# A comment\n{server.url}/apt\tpriority:1\n")
    uri = f"mirror+file://{tmp_path}/mirrors" if through_a_list else f"{server.url}/apt"
    (tmp_path / "sources.list").write_text(
        f"deb {server.url}/vendor nodistro main\ndeb {uri} stable main\n"
    )
    opened(pins).provide(())
    assert sorted(fetched(server)) == ["/apt compiler", "/apt libc", "/mirror libc"]
    assert "configured apt" in server.agents


def test_apts_downloader_from_a_killed_run_cannot_change_a_verified_file(
    pins, server, tmp_path, monkeypatch
):
    program("apt-get")
    need(platform.freedesktop_os_release()["ID"] == "debian", "Debian, where alone apt is used")
    (tmp_path / "sources.list").write_text(f"deb {server.url}/mirror stable main\n")
    run, destinations = process.run, []

    def run_until_killed(command, **options):
        if "download-file" in command:
            destinations.append(command[-1])
            raise SystemExit
        return run(command, **options)

    def unpack_after_a_late_response(deb, *rest):
        for destination in destinations:
            destination.write_bytes(b"!<arch>\n")
        return unpack(deb, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(process, "run", run_until_killed)
        with pytest.raises(SystemExit):
            opened(pins).provide(())
    monkeypatch.setattr("hipbuild.rocm.toolchain.debian.batch.unpack", unpack_after_a_late_response)
    assert opened(pins).provide(()).clang.exists()
    assert not any(destination.exists() for destination in destinations)


def test_a_missing_or_corrupt_file_is_downloaded_from_the_snapshot(pins, server, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    shutil.copytree(server.folder / "mirror", server.folder / "snapshot" / SNAPSHOT)
    (server.folder / "mirror" / pins.packages["compiler"].file).unlink()
    (server.folder / "mirror" / pins.packages["libc"].file).write_bytes(b"another file")
    opened(pins).provide(())
    assert sorted(fetched(server))[2:] == [f"/snapshot/{SNAPSHOT} {name}" for name in pins.compiler]


def test_the_snapshot_gets_one_connection_at_a_time(pins, server, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    (server.folder / "snapshot").mkdir()
    (server.folder / "mirror").rename(server.folder / "snapshot" / SNAPSHOT)
    both_at_once, overlaps = threading.Barrier(2), []

    def download(url, *rest):
        if "/snapshot/" in url:
            with suppress(threading.BrokenBarrierError):
                overlaps.append(both_at_once.wait(timeout=1))
        download_to(url, *rest)

    monkeypatch.setattr("hipbuild.rocm.toolchain.debian.archives.download_to", download)
    opened(pins).provide(())
    assert overlaps == []


def test_a_corrupt_file_is_never_unpacked(pins, server, no_toolchains):
    write_deb(server.folder / "mirror" / pins.packages["compiler"].file, {"usr/evil": b""})
    with pytest.raises(MissingError, match="failed to download compiler") as caught:
        opened(pins).provide(())
    assert "/mirror: its file does not have the pinned sha256" in caught.value.detail
    assert "debian-mirror" in caught.value.hint
    assert not list(no_toolchains.rglob("evil"))


def test_an_interrupted_download_resumes_in_the_next_run(pins, server):
    opened(pins).provide(())
    server.cut_after = 1 << 16
    with pytest.MonkeyPatch.context() as patch:
        # The server goes down after the first part.
        patch.setattr(_Retry, "sleep", lambda *_: server.troubles.append((404, {})))
        with pytest.raises(MissingError):
            opened(pins).provide(["hipblas"])
    assert opened(pins).download_size(["hipblas"])
    server.cut_after = None
    server.troubles.clear()
    server.requests.clear()
    toolchain = opened(pins).provide(["hipblas"])
    assert (f"/mirror/{pins.packages['blas'].file}", 1 << 16) in server.requests
    assert (toolchain.root.parent / LIB / "libblas.so").read_bytes() in CONTENTS["blas"].values()


def test_space_is_checked_first(pins, server, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(10**6))
    with pytest.raises(MissingError, match=r"needs 2\.0 MB in .* has 1\.0 MB free"):
        opened(pins).provide(())
    assert server.requests == []


def test_offline_mode_uses_only_a_local_mirror(pins, server, monkeypatch):
    monkeypatch.setenv("HIPBUILD_OFFLINE", "1")
    with pytest.raises(MissingError) as caught:
        opened(pins).provide(())
    assert "--offline" in caught.value.detail
    monkeypatch.setenv("HIPBUILD_DEBIAN_MIRROR", str(server.folder / "mirror"))
    opened(pins).provide(())
    assert server.requests == []


def test_a_toolchain_can_be_listed_and_removed(hipbuild, pins, no_toolchains):
    def listed():
        (entry,) = hipbuild.ok("toolchain", "list")["toolchains"]
        return entry["installed"], entry["components"]

    assert listed() == (False, [])
    opened(pins).provide(["hipblas"])
    hipbuild.ok("toolchain", "remove", "7.2.4", "--dry-run")
    assert listed() == (True, ["hipblas"])
    assert "rocm-7.2.4" in hipbuild.fails(3, "toolchain", "remove", "6.4")["hint"]
    hipbuild.fails(3, "toolchain", "remove", no_toolchains)
    hipbuild.ok("toolchain", "remove", "7.2")
    assert listed() == (False, [])
    assert not list(no_toolchains.glob("*/usr"))


def test_the_shipped_pins_are_complete():
    pins = load_pins()
    assert set(pins.packages_for(list(pins.components), runtime=True)) == set(pins.packages)
    assert all(len(package.sha256) == 64 for package in pins.packages.values())
    assert pins.packages["libc6"].private
    assert not {"libc6-dev", "librocsolver0"} & set(pins.packages_for(["hipblas"]))
