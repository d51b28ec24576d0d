"""`hipbuild run`, with the real managed ROCm on a machine that has no other."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import call
from support.compiled import wheel_of

from hipbuild.base.bundled_programs import bundled
from hipbuild.gpu.binaries.needs import Needs
from hipbuild.tools.run.python import uv_run_python
from hipbuild.tools.run.wheels import RocmWheel, common_needs

RUN = (sys.executable, "-m", "hipbuild", "run")
UV = bundled("uv")
LOADS_ITS_LIBRARY = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/{}')\n"
PRINTS_RUNTIMES = """
def main():
    paths = {line.split(None, 5)[-1].strip() for line in open("/proc/self/maps")}
    print(*sorted(path for path in paths if "libamdhip64" in path), sep=" and ", flush=True)
"""
USES_DEMO = "import demo; demo.main()"
COUNTS_GPUS = """import ctypes
count = ctypes.c_int()
ctypes.CDLL('libamdhip64.so.{major}').hipGetDeviceCount(ctypes.byref(count))
print(count.value)
"""
CHILDREN = f"""
import multiprocessing, os, subprocess, sys
import demo
if __name__ == "__main__":
    subprocess.run([sys.executable, "-I", "-c", "{USES_DEMO}"], check=True)
    os.system("python -c '{USES_DEMO}'")
    subprocess.run("demo", check=True)
    for method in "spawn", "forkserver":
        child = multiprocessing.get_context(method).Process(target=demo.main)
        child.start()
        child.join()
    os.execvp("env", ["env", "python", "-c", "{USES_DEMO}"])
"""


def run(*command, options=()):
    arguments = [*RUN, *map(str, options), "--", *map(str, command)]
    return subprocess.run(arguments, capture_output=True, text=True, check=False)


def output_of(*command, options=()):
    result = run(*command, options=options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def compiled(path, source, *flags):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    linking = "-Wl,--no-as-needed,--allow-shlib-undefined"
    call("gcc", "-fPIC", "-xc", "-", "-xnone", linking, *flags, "-o", path, input=source)
    return Path(path).absolute()


def library(path, soname, *flags):
    return compiled(path, "", "-shared", f"-Wl,-soname,{soname}", *flags)


def demo_wheel(*sonames):
    """A wheel with a console script, whose library links with `sonames`."""
    stubs = [library(f"stubs/{name}", name) for name in sonames]
    contents = {
        "demo/__init__.py": LOADS_ITS_LIBRARY.format("libdemo.so") + PRINTS_RUNTIMES,
        "demo/libdemo.so": library("libdemo.so", "libdemo.so", *stubs),
        "demo-1.0.dist-info/entry_points.txt": "[console_scripts]\ndemo = demo:main\n",
    }
    return wheel_of(Path("demo-1.0-py3-none-linux_x86_64.whl").absolute(), contents)


def venv_with(directory, wheel):
    call(UV, "venv", "--python", sys.executable, directory)
    # Tests edit installed files, and a hard link would carry that into uv's cache.
    options = ("--offline", "--link-mode=copy", "--python", Path(directory, "bin/python"))
    call(UV, "pip", "install", *options, wheel)
    return Path(directory).absolute()


def add_torch(venv):
    """Like PyTorch's wheels, it bundles HIP in a file with no version in its name."""
    torch = next(venv.glob("lib/*/site-packages")) / "torch"
    hip = library(torch / "lib/libamdhip64.so", "libamdhip64.so.7")
    stub = library("stubs/libamdhip64.so", "libamdhip64.so")
    library(torch / "lib/libtorch_hip.so", "libtorch_hip.so", stub, "-Wl,-rpath,$ORIGIN")
    (torch / "__init__.py").write_text(LOADS_ITS_LIBRARY.format("lib/libtorch_hip.so"))
    (torch / "version.py").write_text("__version__ = '2.9.0+rocm7.2'\nhip = '7.2.1'\n")
    return str(hip)


@pytest.fixture(autouse=True)
def _no_python_setting(monkeypatch):
    monkeypatch.delenv("HIPBUILD_PYTHON")


@pytest.fixture
def venv(monkeypatch):
    directory = venv_with("a venv", demo_wheel("libamdhip64.so.7"))
    monkeypatch.setenv("PATH", f"{directory / 'bin'}:{os.environ['PATH']}")
    return directory


@pytest.fixture
def managed_hip(rocm):
    return str((rocm.library_dir / "libamdhip64.so.7").resolve())


def test_every_kind_of_child_python_gets_rocm(venv, managed_hip):
    Path("app.py").write_text(CHILDREN)
    before = {path: path.lstat().st_mtime for path in venv.rglob("*")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
        assert output_of("demo") == managed_hip
        assert {path: path.lstat().st_mtime for path in venv.rglob("*")} == before
    assert output_of("python", "app.py").splitlines() == [managed_hip] * 6


def test_the_child_python_is_still_that_of_the_venv(venv, rocm):
    code = "import sys, ssl; print(sys.executable, sys.prefix, sys.argv, ssl.OPENSSL_VERSION)"
    command = ("sh", "-c", f'python -c "{code}" "a b" ""')
    assert output_of(*command) == call(*command).strip()


@pytest.mark.parametrize("is_inline", [False, True])
def test_uv_run_is_asked_for_an_environment_that_does_not_exist_yet(managed_hip, is_inline):
    wheel = demo_wheel("libamdhip64.so.7", "libmigraphx.so.2")
    dependencies = f'dependencies = ["demo @ {wheel.as_uri()}"]'
    inline = f"# /// script\n# {dependencies}\n# ///\n" if is_inline else ""
    Path("app.py").write_text(f"{inline}import ctypes; ctypes.CDLL('libamdhip64.so.7')\n")
    Path("pyproject.toml").write_text(f'[project]\nname = "app"\nversion = "1"\n{dependencies}\n')
    result = run(UV, "run", "--offline", "--python", sys.executable, "app.py")
    assert result.returncode == 0, result.stderr
    assert "is missing libmigraphx.so.2" in result.stderr
    assert Path(".venv").exists() != is_inline


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run app.py --extra x", "run python"),
        ("--project run run --extra rocm -m app", "--project run run --extra rocm python"),
        ("run -p 3.12 --group=gpu --frozen -- pytest", "run -p 3.12 --group=gpu --frozen python"),
        ("pip install run", None),
        ("tool run ruff", None),
    ],
)
def test_only_the_options_of_uv_run_are_kept(arguments, expected):
    command = uv_run_python(UV, arguments.split())
    assert command == (expected and [str(UV), *expected.split()])


def test_programs_that_do_not_use_rocm_are_left_as_they_are(rocm):
    tls = '__thread char block[4096] __attribute__((tls_model("initial-exec")));'
    like_jemalloc = compiled("libtls.so", tls + "char* f(void) { return block; }", "-shared")
    compiled("uses-tls", "int main(void) {}", like_jemalloc)
    compiled("static", "int main(void) {}", "-static")
    script = "readlink /proc/self/exe; ls; git --version; ./uses-tls && ./static && ldd /bin/sh"
    result = run("sh", "-c", f"{script} | cut -d'(' -f1")
    assert (result.stdout, result.stderr) == (call("sh", "-c", f"{script} | cut -d'(' -f1"), "")


def test_native_children_get_rocm_through_a_library_or_dlopen(rocm):
    between = library("libbetween.so", "libbetween.so", rocm.library_dir / "libamdhip64.so.7")
    compiled("indirect", "int main(void) {}", between)
    source = '#include <dlfcn.h>\nint main(void) { return !dlopen("libamdhip64.so.7", RTLD_NOW); }'
    compiled("opens", source, "-ldl")
    output_of("sh", "-c", "LD_LIBRARY_PATH=$PWD ./indirect && ./opens")


def test_the_exit_status_and_signals_pass_through(venv, rocm):
    assert run("python", "-c", "raise SystemExit(42)").returncode == 42
    assert run("sh", "-c", "kill -PIPE $$").returncode == -signal.SIGPIPE
    assert json.loads(run("sh", "-c", "echo a; exit 3", options=["--json"]).stdout)["status"] == 3
    command = [*RUN, "python", "-uc", "import os; print(os.getpid()); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert int(child.stdout.readline()) == child.pid
        child.terminate()
        assert child.wait() == -signal.SIGTERM


@pytest.mark.parametrize("options", [(), ("--json",)])
@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("echo hi\n", "add a `#!` line"),
        ("#!/no/such/shell\necho hi\n", "check that the interpreter"),
    ],
)
def test_a_script_that_cannot_start_gets_a_specific_hint(rocm, text, hint, options):
    Path("script").write_text(text)
    Path("script").chmod(0o755)
    result = run("./script", options=options)
    assert result.returncode == 3
    assert hint in result.stdout + result.stderr


@pytest.mark.parametrize("imports", ["torch, demo", "demo, torch"])
def test_with_a_rocm_torch_only_its_runtime_is_loaded(venv, imports):
    torch_hip = add_torch(venv)
    assert output_of("python", "-c", f"import {imports}; demo.main()") == torch_hip


def test_nothing_is_set_if_every_wheel_imports_torch_first(venv):
    add_torch(venv)
    module = next(venv.rglob("demo/__init__.py"))
    module.write_text(f"import torch\n{module.read_text()}")
    assert "LD_" not in output_of("env", options=["--python", venv]).replace("BUILD_", "")


def test_an_undetected_torch_never_gets_a_second_runtime(rocm):
    torch_hip = add_torch(venv_with("hidden", demo_wheel("libamdhip64.so.7")))
    script = "hidden/bin/python -c 'import {}; demo.main()'"
    assert output_of("sh", "-c", script.format("torch, demo")) == torch_hip
    stopped = run("sh", "-c", script.format("demo, torch"))
    assert (stopped.returncode, stopped.stdout) == (127, "")
    assert "hipbuild run --python" in stopped.stderr
    assert output_of("sh", "-c", script.format("demo, torch"), options=["--python", "hidden"])


def test_a_runtime_with_no_compiler_can_be_specified(other_rocm):
    runtime = other_rocm("runtime-6.3.3")
    python = venv_with("six", demo_wheel("libamdhip64.so.6")) / "bin/python"
    loaded = output_of(python, "-c", USES_DEMO, options=["--rocm", runtime])
    assert loaded.startswith(f"{runtime}/lib/libamdhip64.so.6")
    code = COUNTS_GPUS.format(major=6)
    options = ("virtual-gpu", "--arch", "gfx90a", "--rocm", runtime)
    assert call(*RUN[:-1], *options, "--", python, "-c", code) == "1\n"


def test_wheels_for_a_hip_that_is_not_available_are_an_error():
    python = venv_with("six", demo_wheel("libamdhip64.so.6")) / "bin/python"
    error = run(python)
    assert (error.returncode, "no available ROCm has libamdhip64.so.6" in error.stderr) == (3, True)


def test_the_managed_rocm_is_installed_if_there_is_none(venv):
    result = run("python", "-c", USES_DEMO, options=["--offline"])
    assert (result.returncode, "installing the compiler" in result.stderr) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "is_json"),
    [("run echo --json", False), ("run --json echo --json", True), ("--json run echo", True)],
)
def test_json_after_the_program_is_passed_to_the_program(rocm, arguments, is_json):
    output = call(*RUN[:-1], *arguments.split())
    assert json.loads(output)["status"] == 0 if is_json else output == "--json\n"


def test_virtual_gpu_hides_amdsmi_so_that_torch_asks_hip(venv, rocm, monkeypatch):
    Path("own").mkdir()
    Path("own/own_module.py").touch()
    monkeypatch.setenv("PYTHONPATH", "own")
    (next(venv.glob("lib/*/site-packages")) / "amdsmi.py").touch()
    code = "import own_module\ntry: import amdsmi\nexcept ModuleNotFoundError as e: print(e.name)"
    assert call(*RUN[:-1], "virtual-gpu", "--arch=gfx90a", "python", "-c", code) == "amdsmi\n"


def test_virtual_gpu_reaches_a_child_python(venv, rocm):
    code = COUNTS_GPUS.format(major=7)
    child = ("sh", "-c", f'python -c "{code}"')
    assert call(*RUN[:-1], "virtual-gpu", "--arch", "gfx90a,gfx1100", "--", *child) == "2\n"


@pytest.mark.parametrize(
    ("wheels", "available", "expected"),
    [
        ([[6, 7]], [], 7),
        ([[6, 7]], [6], 6),
        ([[6, 7], [6]], [7], 6),
        ([[7], [6], [7]], [6], 7),
    ],
)
def test_the_hip_that_most_wheels_support_is_chosen(wheels, available, expected):
    def wheel(majors):
        return RocmWheel("demo", [Needs(libraries=(f"libamdhip64.so.{n}",)) for n in majors])

    assert common_needs(list(map(wheel, wheels)), available).hip_majors == {expected}
