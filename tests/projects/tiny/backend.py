"""A PEP 517 backend with no requirements. Tests steer it through TINY_* variables."""

import json
import os
import subprocess
import zipfile
from importlib import metadata
from pathlib import Path

METADATA = "Metadata-Version: 2.1\nName: {}\nVersion: {}\nRequires-Python: >=3.9\n\nVersion: 0\n"


def get_requires_for_build_wheel(config_settings=None):
    return os.environ.get("TINY_REQUIRES", "").split()


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    if script := os.environ.get("TINY_SCRIPT"):
        subprocess.run(["sh", "-ec", script], check=True)
    if Path("kernel.hip").exists() and not list(Path("tiny").glob("*.so")):
        flags = os.environ.get("TINY_FLAGS", "").split()
        command = ["hipcc", "-shared", "-fPIC", *flags, "kernel.hip", "-o", "tiny/libkernel.so"]
        subprocess.run(command, check=True)
    seen = {
        **os.environ,
        "config": config_settings,
        "installed": sorted(f"{found.name}=={found.version}" for found in metadata.distributions()),
    }
    Path("tiny/environment.json").write_text(json.dumps(seen))
    version, tag = os.environ.get("TINY_VERSION", "1.0"), os.environ.get("TINY_TAG", "py3-none-any")
    project = os.environ.get("TINY_NAME", "tiny")
    name = f"{project}-{version}-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for file in filter(Path.is_file, Path("tiny").rglob("*")):
            wheel.write(file)
        wheel.writestr(f"{project}-{version}.data/data/share/tiny.txt", "data\n")
        wheel.writestr(f"{project}-{version}.dist-info/METADATA", METADATA.format(project, version))
        wheel.writestr(
            f"{project}-{version}.dist-info/WHEEL",
            f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        )
        wheel.writestr(f"{project}-{version}.dist-info/RECORD", "")
    return name
