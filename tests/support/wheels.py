"""Look into wheels with tools other than hipbuild's, and make small ones."""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import zstandard

from hipbuild.base.bundled_programs import bundled
from support.command import call
from support.device_code import code_objects


def members(artifact):
    with zipfile.ZipFile(artifact["path"]) as wheel:
        return wheel.namelist()


def member(artifact, suffix):
    (name,) = [name for name in members(artifact) if name.endswith(suffix)]
    with zipfile.ZipFile(artifact["path"]) as wheel:
        return wheel.read(name)


def unpacked(artifact, folder):
    """Extract an archive with tar, and return its top directory."""
    folder.mkdir(parents=True)
    with Path(artifact["path"]).open("rb") as file:
        plain = zstandard.ZstdDecompressor().stream_reader(file).readall()
    subprocess.run(["tar", "-x", "-C", folder], input=plain, check=True)
    (top,) = folder.iterdir()
    return top


def greeting(artifact):
    return re.search(r'GREETING = "(.*)"', member(artifact, "tiny/__init__.py").decode())[1]


def build_environment(artifact):
    """What the tiny project's backend saw."""
    return json.loads(member(artifact, "environment.json"))


def manifest(artifact):
    return json.loads(Path(artifact["path"] + ".json").read_text())


def _tool_output(rocm, content, tool, *flags):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "file.so")).write_bytes(content)
        return call(rocm.clang.with_name(tool), *flags, file, cwd=folder)


def llvm_targets(rocm, content):
    """The target of each code object, according to LLVM."""
    return [target for bundle in code_objects(rocm, content) for target in bundle]


def objdump_targets(rocm, content):
    output = _tool_output(rocm, content, "llvm-objdump", "--offloading")
    return re.findall(r"amdgcn-amd-amdhsa--(\S+)", output)


def llvm_runpath(rocm, content):
    output = _tool_output(rocm, content, "llvm-readelf", "--dynamic")
    return re.findall(r"\((R(?:UN)?PATH)\).*\[(.*)\]", output)


def make_wheel(index, name, version, contents, metadata=""):
    """Add a pure wheel to the PEP 503 directory `index`."""
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    contents = {key.replace("INFO", info): text for key, text in contents.items()} | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    (index / name).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(index / name / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in contents.items():
            wheel.writestr(zipfile.ZipInfo(path), text)
    write_project_page(index / name)


def write_project_page(folder):
    names = sorted(path.name for path in folder.iterdir() if path.name != "index.html")
    (folder / "index.html").write_text("".join(f'<a href="{name}">{name}</a>' for name in names))


def current(index, project="tiny"):
    """The files on a project's page that are not yanked."""
    page = (Path(index) / project / "index.html").read_text()
    links = re.findall(r"<a ([^>]*)>(.*?)</a>", page)
    return [name for attributes, name in links if "data-yanked" not in attributes]


def file_name(artifact):
    return Path(artifact["path"]).name


def install(installer, index, requirement, folder):
    """Install from that index alone, with real pip or uv. Return the version that was taken."""
    program = {
        "pip": [sys.executable, "-m", "pip", "--isolated", "--no-cache-dir"],
        "uv": [bundled("uv"), "--no-config", "--no-cache", "pip"],
    }[installer]
    python = ["--python", sys.executable] if installer == "uv" else []
    url = index if isinstance(index, str) and "://" in index else Path(index).as_uri()
    call(
        *(*program, "install", *python, "--no-deps", "--index-url", url),
        *("--target", folder, requirement),
        env={"PIP_CONFIG_FILE": "/dev/null", "PATH": "/usr/bin:/bin"},
    )
    (info,) = folder.glob("*.dist-info")
    return info.name.removesuffix(".dist-info").split("-", 1)[1]
