import functools
import os
import shutil
import signal
import sys
from pathlib import Path

import platformdirs
import pytest
from support.command import REPOSITORY, Hipbuild
from support.compiled import Compiler, wheel_of
from support.gpus import build_stand_in_runtime
from support.machine import Machine
from support.project import PROJECTS, Project
from support.server import serving

from hipbuild.base.settings.load import load_settings
from hipbuild.rocm.toolchain.debian.install import DebianToolchain

pytest_plugins = [
    "support.clusters",
    "support.fake_torch",
    "support.other_rocms",
    "support.uv_projects",
    "support.shapes",
]

ROCM_VARIABLES = (
    *("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH"),
    *("CONDA_PREFIX", "CMAKE_PREFIX_PATH", "VIRTUAL_ENV", "HSA_OVERRIDE_GFX_VERSION"),
    *("CRAY_ACCEL_TARGET", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
)
USER_FOLDER_VARIABLES = (
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("CCACHE_DIR", "PIP_CACHE_DIR", "UV_CACHE_DIR", "UV_PROJECT_ENVIRONMENT", "TRITON_CACHE_DIR"),
)
KEPT_SETTINGS = ("HIPBUILD_INDEX_URL", "HIPBUILD_DEBIAN_MIRROR", "HIPBUILD_HOST_COMPILER")

# A test that uses one of these, directly or not, is heavy.
HEAVY_FIXTURES = {"managed", "other_python", "other_rocm", "slurm_configuration"}

# The tests' ROCm is kept between runs, since it is large.
TOOLCHAIN_DIR = Path(os.environ.get("TEST_TOOLCHAIN_DIR") or REPOSITORY / ".test_cache/toolchains")
# Read before any test changes the environment, for the user's mirrors.
USER_SETTINGS = load_settings(toolchain_dir=str(TOOLCHAIN_DIR.resolve()))
USER_HOME = Path.home()
USER_CONFIG = platformdirs.user_config_path()

# A shell has what it starts in the background ignore Ctrl-C, and tests send that to their children.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Under nohup, children would also ignore SIGHUP. They do not inherit a handler.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where every program has been installed, a skipped test is a failed one."""
    report = yield
    if report.skipped and os.environ.get("SKIP_NO_TEST"):
        report.outcome = "failed"
    return report


def pytest_itemcollected(item):
    if HEAVY_FIXTURES.intersection(item.fixturenames):
        item.add_marker("heavy")


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    """Redirect the per-user files of hipbuild and other programs to a temporary directory."""
    home = tmp_path_factory.mktemp("home")
    for name in (".netrc", ".pip"):
        if (USER_HOME / name).exists():
            (home / name).symlink_to(USER_HOME / name)
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in USER_FOLDER_VARIABLES:
                patch.delenv(name)
        patch.setenv("HOME", str(home))
        # apptainer takes the home folder from the user database.
        patch.setenv("APPTAINER_CONFIGDIR", str(home / ".apptainer"))
        patch.setenv("APPTAINER_CACHEDIR", str(home / ".apptainer/cache"))
        yield


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """One for all the workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def managed():
    return DebianToolchain.default(USER_SETTINGS)


@pytest.fixture(scope="session")
def rocm(managed):
    """The real managed ROCm, installed on first use."""
    return managed.provide(())


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory, run_folder):
    """Each worker has its own, but for the built probes, which take long."""
    folder = tmp_path_factory.mktemp("cache")
    (probes := run_folder / "probes").mkdir(exist_ok=True)
    (folder / "probes").symlink_to(probes)
    return folder


@pytest.fixture(scope="session")
def stand_in_runtime(rocm, tmp_path_factory):
    return build_stand_in_runtime(rocm, tmp_path_factory.mktemp("stand-in ROCm"))


@pytest.fixture
def gpus(stand_in_runtime, monkeypatch):
    """Return a function that gives this machine a fake ROCm with the specified GPUs."""

    def plug_in(*targets, fault=""):
        monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in_runtime))
        monkeypatch.setenv("STAND_IN_GPUS", ",".join(targets))
        monkeypatch.setenv("STAND_IN_FAULT", fault)

    return plug_in


@pytest.fixture
def compiler(rocm, tmp_path):
    return Compiler(rocm, tmp_path)


@pytest.fixture(scope="session")
def libraries(rocm, tmp_path_factory):
    """Call it with targets, for a small HIP library. Each is compiled once."""
    compiler = Compiler(rocm, tmp_path_factory.mktemp("libraries"))

    @functools.cache
    def library(arch, release="7.2"):
        flags = [f"-Wl,-rpath,/opt/rocm-{release}.1/lib"] if release else []
        return compiler.hip(f"{arch} {release}.so", arch, *flags)

    return library


@pytest.fixture
def add(hipbuild, libraries, tmp_path):
    """Publish someone else's wheel, with real code for `arch`, or with none."""

    def run(stem, arch, *flags, release="7.2", metadata="", tag="py3-none-linux_x86_64"):
        name, version = stem.split("-")
        contents = {f"{name}/__init__.py": f"VERSION = {version!r}\n"}
        contents |= {f"{name}/lib.so": libraries(arch, release)} if arch else {}
        wheel = wheel_of(tmp_path / f"{stem}-{tag}.whl", contents, metadata=metadata)
        return hipbuild.ok("index", "add", wheel, *flags)["artifacts"][0]

    return run


@pytest.fixture(autouse=True)
def _isolated(request, tmp_path, shared_cache, run_folder, monkeypatch):
    """A project directory for each test, with the user's package mirrors but not their ROCm."""
    for name in os.environ:
        if name in ROCM_VARIABLES or (name.startswith("HIPBUILD_") and name not in KEPT_SETTINGS):
            monkeypatch.delenv(name)
    config = tmp_path / "config"
    config.mkdir()
    for tool in ("pip", "uv"):
        (config / tool).symlink_to(USER_CONFIG / tool)
    (tmp_path / "gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.org\n[init]\ndefaultBranch = main\n"
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(config))
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(shared_cache))
    monkeypatch.setenv("HIPBUILD_COMPILER_CACHE", str(run_folder / "compiled"))
    if "managed" in request.fixturenames:
        monkeypatch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(USER_SETTINGS.toolchain_dir))
    else:
        _keep_rocm_away(tmp_path, monkeypatch)
    monkeypatch.setenv("HIPBUILD_PYTHON", sys.executable)
    monkeypatch.setattr("hipbuild.rocm.toolchain.discover._DEFAULT_LOCATIONS", ())
    monkeypatch.setattr("hipbuild.gpu.targets.detection.sysfs._ROOT", tmp_path / "machine")
    (tmp_path / "work").mkdir()
    (tmp_path / "work/hipbuild.toml").touch()
    monkeypatch.chdir(tmp_path / "work")


def _keep_rocm_away(tmp_path, monkeypatch):
    """A test that does not ask for ROCm finds none and can fetch none, whichever ran before it."""
    (tmp_path / "apt.conf").write_text('Dir::Etc "/nonexistent";\n')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.delenv("HIPBUILD_DEBIAN_MIRROR", raising=False)
    monkeypatch.setenv(
        "HIPBUILD_DEBIAN_SNAPSHOT", "file:///this-test-must-ask-for-the-rocm-fixture"
    )
    monkeypatch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(tmp_path / "toolchains"))


@pytest.fixture
def machine(tmp_path):
    """It has no GPU until a test gives it one."""
    return Machine(tmp_path / "machine")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, for tests that look into it or depend on its being empty."""
    monkeypatch.setenv("HIPBUILD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def no_toolchains(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(tmp_path / "toolchains"))
    return tmp_path / "toolchains"


@pytest.fixture
def wheelhouse(tmp_path):
    return tmp_path / "work/wheels"


@pytest.fixture
def hipbuild(capsys):
    return Hipbuild(capsys)


@pytest.fixture
def plain(tmp_path):
    """A project with no compiled code: all but the compiler, in a fraction of a second."""
    return Project.make(tmp_path / "work", with_kernel=False)


@pytest.fixture
def hip_project(tmp_path, rocm):
    """A project whose backend compiles a kernel with the real hipcc."""
    return Project.make(tmp_path / "work", with_kernel=True)


@pytest.fixture
def tool(tmp_path, rocm):
    """A program with a library, for CMake or make. It has no recipe yet."""
    return shutil.copytree(PROJECTS / "tool", tmp_path / "work/tool")


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path / "served") as running:
        yield running


@pytest.fixture
def no_index_settings(tmp_path, monkeypatch):
    for name in os.environ:
        if name.startswith(("PIP_", "UV_", "HIPBUILD_INDEX_URL")):
            monkeypatch.delenv(name)
    (tmp_path / "config/uv").unlink()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)


@pytest.fixture
def index(server, no_index_settings, cache, monkeypatch):
    """The directory of a loopback package index, which is the only one configured."""
    monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
    return server.folder / "simple"
