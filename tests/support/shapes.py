"""Indexes for projects with several GPU backends, and helpers to see what uv installs from them."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.habits import write
from support.uv_projects import UvProject, publish
from support.wheels import make_wheel

SHAPES = Path(__file__).parents[1] / "tools/use/shapes"
WHEEL = "1.0+gfx90a"
MULTI_ARCH = {
    "torch": ["triton==3.7+rocm7.14.0", "rocm[libraries]==7.14.0"],
    "rocm": ["rocm-sdk-core==7.14.0", "rocm-sdk-libraries==7.14.0; extra == 'libraries'"],
}


@dataclass
class Shapes:
    project: UvProject
    url: str

    def take(self, name_or_text):
        text = (
            name_or_text if "\n" in name_or_text else (SHAPES / f"{name_or_text}.toml").read_text()
        )
        self.project.file.write_text(text.replace("https://torch.example.org", self.url))
        return self.project.file.read_text()

    def installs(self, *flags, platform="x86_64-manylinux_2_36"):
        """Return the versions that `uv sync` would install into an empty venv."""
        arguments = ("sync", "--dry-run", "--python-platform", platform, *flags)
        lines = re.findall(
            r"(?m)^ \+ ([\w-]+)(?:==| @ .*?-)([^\s-]+)", self.project.uv_stderr(*arguments)
        )
        return {name: version.replace("%2B", "+") for name, version in lines}

    def installs_as_printed(self, out):
        """Return what the `uv sync` command in the output of `use` would install."""
        return self.installs(*out.partition("now run: uv sync")[2].split())


def _with_extras(index, name, version, requires, extras):
    lines = [f"Provides-Extra: {extra}\n" for extra in extras]
    lines += [f"Requires-Dist: {each}\n" for each in requires]
    make_wheel(index, name, version, {f"{name.replace('-', '_')}/x.py": ""}, "".join(lines))


def _publish_amd_indexes(served):
    multi, gpus = served / "whl-multi-arch", ("gfx90a", "gfx942")
    devices = [f"amd-torch-device-{gpu}==2.12.0; extra == 'device-{gpu}'" for gpu in gpus]
    extras = [f"device-{gpu}" for gpu in gpus]
    _with_extras(multi, "torch", "2.12.0+rocm7.14.0", MULTI_ARCH["torch"] + devices, extras)
    _with_extras(multi, "rocm", "7.14.0", MULTI_ARCH["rocm"], ["libraries"])
    publish(multi, "triton", "3.7+rocm7.14.0")
    for name in ("core", "libraries", *extras):
        publish(multi, f"rocm-sdk-{name}", "7.14.0")
    for gpu in gpus:
        publish(multi, f"amd-torch-device-{gpu}", "2.12.0", f"rocm-sdk-device-{gpu}==7.14.0")
    # From ROCm 7.14 on, PyTorch's own torch has no device extras, and requires every GPU's package.
    pytorch_index = served / "whl/rocm7.14"
    parts = [f"rocm-sdk-{name}" for name in ("core", "libraries", *extras)]
    publish(pytorch_index, "torch", "2.12.0+rocm7.14", *parts)
    for name in parts:
        publish(pytorch_index, name, "7.14.0")
    for family in ("gfx90X-dcgpu", "gfx110X-all"):
        libraries = f"rocm-sdk-libraries-{family.lower()}"
        publish(served / family, "torch", "2.10.0+rocm7.12.0a1", f"{libraries}==7.12.0a1")
        publish(served / family, libraries, "7.12.0a1")
    flat, triton = served / "rocm-rel-7.2", "3.5.1+rocm7.2.0.git4567cdef"
    publish(served / "hidden", "torch", "2.9.1+rocm7.2.0.git0123abcd", f"triton=={triton}")
    publish(served / "hidden", "triton", triton)
    wheels = {path.name: path.read_bytes() for path in served.glob("hidden/*/*.whl")}
    links = "".join(f'<a href="{name.replace("+", "%2B")}">{name}</a>' for name in wheels)
    write(wheels | {"index.html": links}, flat)


@pytest.fixture(scope="session")
def shape_indexes(tmp_path_factory):
    served = tmp_path_factory.mktemp("indexes")
    for label in ("cpu", "cu128", "rocm7.2", "rocm7.1"):
        index = served / "whl" / label
        needs = {"cpu": [], "cu128": ["nvidia-cublas-cu13", "triton"]}.get(label, ["triton-rocm"])
        for release, vision in (("2.9.1", "0.24.1"), ("2.10.0", "0.25.0")):
            publish(index, "torch", f"{release}+{label}", *needs)
            publish(index, "torchvision", f"{vision}+{label}", f"torch=={release}")
        if "rocm" in label:
            publish(index, "triton-rocm", "3.6.0")
    _publish_amd_indexes(served)
    return served


@pytest.fixture
def shapes(project, pypi, server, add, shape_indexes):
    shutil.copytree(shape_indexes, server.folder, dirs_exist_ok=True)
    publish(pypi, "torch", "2.9.1", "nvidia-cublas-cu13")
    publish(pypi, "saxpy", "0.9")
    publish(pypi, "vision-tools", "1", "torchvision")
    # The first test fills the wheelhouse, and the others get a copy.
    wheelhouse = shape_indexes.with_name(f"{shape_indexes.name}-wheels")
    if wheelhouse.exists():
        shutil.copytree(wheelhouse, "wheels")
    else:
        add(f"saxpy-{WHEEL}", "gfx90a")
        shutil.copytree("wheels", wheelhouse)
    return Shapes(project, server.url)
