"""The GPU checks, with the real probe and real artifacts on fake GPUs."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.command import is_running, wait_until
from support.compiled import wheel_of
from support.gpus import check_named, statuses
from support.wheels import install, manifest

from hipbuild import Check
from hipbuild.gpu.targets.target import Target
from hipbuild.wheelhouse.results import merged_results, withdrawal

MI210 = "gfx90a:sramecc+:xnack-"
GPU_CHECKS = ("gpu-probe", "gpu-gemm", "gpu-code", "answer")
OWN_CHECK = '[[check]]\nname = "answer"\nscript = "answer.py"\nimports = ["json"]\n'
SCRIPT = """\
import os, sys, tiny
gpu = os.environ["HIP_VISIBLE_DEVICES"]
if gpu in os.environ.get("WRONG_ON", ""):
    sys.exit("41 is <not> 42")
print(tiny.NAME, "is right for", sys.argv[1], "on", gpu)
"""

_wheelhouses = {}


@pytest.fixture
def recipe(hip_project):
    Path("answer.py").write_text(SCRIPT)
    return hip_project.recipe(OWN_CHECK)


@pytest.fixture
def wheel(hipbuild, recipe, wheelhouse, tmp_path_factory):
    """A wheel for two targets, built without a GPU as on a login node, and compiled only once."""
    if _wheelhouses:
        shutil.copytree(_wheelhouses["first"], wheelhouse)
    artifact = hipbuild.wheel(recipe, "--fat", arch="gfx90a gfx1030")
    if not _wheelhouses:
        _wheelhouses["first"] = shutil.copytree(wheelhouse, tmp_path_factory.mktemp("kept") / "w")
    return artifact["path"]


def verify(hipbuild, status, *arguments):
    ran = hipbuild("verify", *arguments, "--json")
    assert ran.status == status, ran.err
    return ran.json["artifacts"][0]


def rows(hipbuild):
    return {row["target"]: row for row in hipbuild.ok("index", "list")["artifacts"]}


def states(hipbuild):
    return {target: row["state"] for target, row in rows(hipbuild).items()}


def runner(script):
    Path("runner").write_text(f"#!/bin/sh\n{script}\n")
    Path("runner").chmod(0o755)
    return "--runner=./runner 'one word'"


def test_the_probe_reports_and_tests_each_gpu(hipbuild, gpus):
    gpus(MI210, MI210)
    probed = hipbuild.ok("probe", "--require-gpu")
    assert statuses(probed) == {"gpu-probe": "passed", "gpu-gemm": "passed"}
    assert probed["gpus"][1] == {
        "index": 1,
        "name": "Stand-in gfx000",
        "target": MI210,
        "pci": "0000:c2:00",
        "compute_units": 104,
        "wavefront_size": 64,
        "memory_bytes": 64 << 30,
    }
    assert "GPU 0, GPU 1: Stand-in" in hipbuild("probe").out
    assert "building" not in hipbuild.last.err, "it is built once"


@pytest.mark.parametrize(
    ("fault", "name", "cause"),
    [
        ("wrong:saxpy", "gpu-probe", "the arithmetic kernel gave"),
        ("wrong:reverse", "gpu-probe", "the shared memory kernel gave"),
        ("wrong:wavefront", "gpu-probe", "the wavefront kernel gave"),
        ("wrong:cuda", "gpu-probe", "differs from an NVIDIA GPU in: shfl_down"),
        ("crash:reverse", "gpu-probe", "crashed (Segmentation fault): Memory access fault"),
        ("hang:saxpy", "gpu-probe", "timed out after 4 s"),
        ("crash:count", "gpu-probe", "failed to list the GPUs: crashed"),
        ("wrong:gemm", "gpu-gemm", "rocblas_sgemm gave"),
    ],
)
def test_a_broken_node_does_not_withdraw_the_build(
    hipbuild, wheel, gpus, monkeypatch, fault, name, cause
):
    gpus(MI210, fault=fault)
    monkeypatch.setenv("WRONG_ON", "0")
    monkeypatch.setenv("HIPBUILD_CHECK_TIMEOUT", "4" if "hang" in fault else "")
    check = check_named(verify(hipbuild, 5, wheel), name)
    assert (check["status"], cause in check["detail"]) == ("failed", True)
    assert set(states(hipbuild).values()) == {"current"}


def test_later_results_are_recorded_beside_the_manifest(hipbuild, wheel, recipe, gpus):
    before = Path(f"{wheel}.json").read_bytes()
    assert {statuses(json.loads(before))[name] for name in GPU_CHECKS} == {"not-run"}
    gpus("gfx1036", MI210)
    Path("answer.py").rename("away.py")
    copy = shutil.copy(wheel, ".")
    verified = verify(hipbuild, 0, copy, "--require-gpu", "--arch=MI210")
    assert check_named(verified, "answer")["detail"] == "GPU 1: tiny is right for gfx90a on 1"
    assert "1 code object(s) loaded, and 1 kernel(s)" in check_named(verified, "gpu-code")["detail"]
    assert Path(f"{wheel}.json").read_bytes() == before

    gpus(MI210, fault="wrong:saxpy")
    verify(hipbuild, 5, wheel)
    listed = rows(hipbuild)
    assert {statuses(listed["gfx90a"])[name] for name in GPU_CHECKS} == {"passed"}
    assert {statuses(listed["gfx1030"])[name] for name in GPU_CHECKS} == {"not-run"}
    table = [line.split() for line in hipbuild("index", "list", "Tiny").out.splitlines()[1:]]
    assert [row[3:6] for row in table] == [
        ["rocm7.2/gfx1030", "current", "not-run"],
        ["rocm7.2/gfx90a", "current", "passed"],
    ]


def test_checks_are_not_run_without_a_compatible_gpu(hipbuild, wheel, gpus):
    gpus("gfx942")
    verified = verify(hipbuild, 0, wheel)
    assert {statuses(verified)[name] for name in GPU_CHECKS} == {"not-run"}
    assert (
        "this machine has gfx942" in hipbuild.fails(5, "verify", wheel, "--require-gpu")["message"]
    )
    gpus(MI210)
    verify(hipbuild, 0, wheel, "--require-gpu")
    error = hipbuild.fails(5, "verify", wheel, "--require-gpu", "--arch=gfx90a,gfx1030")
    assert "no GPU for gfx1030" in error["message"]


@pytest.mark.parametrize(
    ("fault", "name", "cause"),
    [
        (
            "refuse:load",
            "gpu-code",
            "tiny/libkernel.so: the runtime failed to load the code: no kernel image",
        ),
        ("refuse:lookup", "gpu-code", "the kernel _Z5twicePf: named symbol not found"),
        ("", "answer", "41 is <not> 42"),
    ],
)
def test_a_failure_withdraws_for_that_target_until_it_passes(
    hipbuild, wheel, wheelhouse, gpus, monkeypatch, tmp_path, fault, name, cause
):
    gpus(MI210, fault=fault)
    monkeypatch.setenv("WRONG_ON", "0")
    verified = verify(hipbuild, 5, wheel)
    assert cause in check_named(verified, name)["detail"]
    assert verified["withdrawn"] == ["rocm7.2/gfx90a"]
    assert states(hipbuild) == {"gfx90a": "withdrawn", "gfx1030": "current"}
    assert "<not>" not in (wheelhouse / "rocm7.2/gfx90a/simple/tiny/index.html").read_text()
    with pytest.raises(AssertionError, match="yanked"):
        install("uv", wheelhouse / "rocm7.2/gfx90a/simple", "tiny", tmp_path / "site")
    assert install("uv", wheelhouse / "rocm7.2/gfx1030/simple", "tiny", tmp_path / "site")

    gpus()
    assert hipbuild.fails(5, "verify", wheel)["code"] == "withdrawn"
    assert (
        hipbuild.wheel_fails(5, "tiny.toml", "--fat", arch="gfx90a gfx1030")["code"] == "withdrawn"
    )
    gpus(MI210)
    monkeypatch.delenv("WRONG_ON")
    verify(hipbuild, 0, wheel)
    assert set(states(hipbuild).values()) == {"current"}


@pytest.mark.parametrize(
    ("targets", "variables"),
    [
        ([MI210] * 2, {"WRONG_ON": "1"}),
        ([MI210], {"STAND_IN_FAULT": "refuse:load", "STAND_IN_HIP": "70000000"}),
        (["gfx1031"], {"WRONG_ON": "0"}),
    ],
    ids=["one GPU of two", "an older runtime", "a sibling"],
)
def test_a_failure_with_another_explanation_withdraws_nothing(
    hipbuild, wheel, gpus, monkeypatch, targets, variables
):
    gpus(*targets)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert statuses(verify(hipbuild, 5, wheel))["gpu-probe"] in ("passed", "not-run")
    assert set(states(hipbuild).values()) == {"current"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("crash:load", "crashed"), ("full:load", "out of memory"), ("hang:load", "check-timeout")],
)
def test_a_load_failure_other_than_a_rejection_withdraws_nothing(
    hipbuild, wheel, gpus, monkeypatch, fault, cause
):
    gpus(MI210, fault=fault)
    monkeypatch.setenv("HIPBUILD_CHECK_TIMEOUT", "4" if "hang" in fault else "")
    check = check_named(verify(hipbuild, 5, wheel), "gpu-code")
    assert (check["status"], cause in check["detail"]) == ("failed", True)
    assert set(states(hipbuild).values()) == {"current"}


@pytest.mark.parametrize(
    ("torch_does", "script", "status", "state"),
    [
        ("os.kill(os.getpid(), 11)", "torch.ones(1)", "not-run", "current"),
        ("raise RuntimeError('no GPU')", "sys.exit('no GPU')", "failed", "current"),
        ("return Mock()", "raise RuntimeError('HIP error')", "failed", "current"),
        ("return Mock()", "sys.exit('41 is not 42')", "failed", "withdrawn"),
    ],
    ids=["torch crashes", "torch does not start", "an error", "a wrong answer"],
)
def test_a_script_that_uses_torch_is_decisive_only_if_torch_works(
    hipbuild, wheel, recipe, gpus, tmp_path, monkeypatch, torch_does, script, status, state
):
    (site := tmp_path / "site").mkdir()
    (site / "torch.py").write_text(
        "import os\nfrom unittest.mock import Mock\nversion = Mock(hip='7.2')\n"
        f"def ones(*_, **__): {torch_does}"
    )
    Path("answer.py").write_text(f"import sys, torch\n{script}")
    hipbuild.wheel(recipe, "--fat", arch="gfx90a gfx1030")
    gpus(MI210)
    monkeypatch.setenv("PYTHONPATH", str(site))
    verified = verify(hipbuild, 5 if status == "failed" else 0, wheel)
    assert check_named(verified, "answer")["status"] == status
    assert states(hipbuild)["gfx90a"] == state


def test_an_integrated_gpu_that_is_listed_first_is_hidden(hipbuild, wheel, gpus):
    gpus("gfx1103", MI210, MI210)
    verified = verify(hipbuild, 0, wheel, "--require-gpu")
    assert check_named(verified, "gpu-code")["detail"].startswith("GPU 1, GPU 2: 1 code object")


def test_checks_set_the_variable_that_rccl_requires(hipbuild, wheel, recipe, gpus):
    gpus(MI210)
    Path("answer.py").write_text(
        "import ctypes, sys\nsys.exit(ctypes.CDLL('librccl.so.1').ncclCommInitAll(None, 1, None))"
    )
    artifact = hipbuild.wheel(recipe, "--fat", arch="gfx90a gfx1030")
    assert "passed" in {c["status"] for c in artifact["checks"] if c["name"] == "answer"}


@pytest.mark.parametrize("override", ["", "10.3.0"])
def test_an_rx_6700_xt_runs_its_siblings_code(hipbuild, wheel, gpus, monkeypatch, override):
    gpus("gfx1031")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", override)
    check = check_named(verify(hipbuild, 0, wheel, "--require-gpu"), "gpu-code")
    assert (check["status"], check["target"]) == ("passed", "gfx1030")
    assert check["detail"].startswith("GPU 0 with HSA_OVERRIDE_GFX_VERSION=10.3.0: ")


def test_the_runtime_rejects_a_bundle_without_the_target(hipbuild, compiler, gpus):
    gpus(MI210)
    compiler.hip("other.o", "gfx1030")
    compiler.hip("right.o", "gfx90a:xnack-", "--offload-compress")
    compiler.run("-shared", "right.o", "other.o", "-lamdhip64", "-o", "mixed.so")
    check = check_named(verify(hipbuild, 5, compiler / "mixed.so"), "gpu-code")
    assert "mixed.so: the runtime failed to load the code" in check["detail"]

    files = {"p/a.o": compiler / "right.o", "p/b.hsaco": compiler.hip("b.hsaco", "gfx90a:xnack-")}
    files["p/c.hsaco"] = compiler.hip("c.hsaco", "gfx1030")
    verified = verify(hipbuild, 0, wheel_of(Path("p-1-py3-none-linux_x86_64.whl"), files))
    assert "2 code object(s) loaded, and 4 kernel(s)" in check_named(verified, "gpu-code")["detail"]


def test_a_build_that_fails_on_the_gpu_leaves_the_last_good_one_current(
    hipbuild, recipe, hip_project, gpus, monkeypatch, wheelhouse
):
    gpus(MI210)
    good = hipbuild.wheel(recipe, "--require-gpu")
    assert {statuses(manifest(good))[name] for name in GPU_CHECKS} == {"passed"}
    hip_project.patch("hi")
    second = hip_project.recipe(OWN_CHECK + hip_project.patch("hi"))
    monkeypatch.setenv("WRONG_ON", "0")
    assert "41 is <not> 42" in hipbuild.wheel_fails(5, second)["detail"]
    (bad,) = hipbuild.last.json["artifacts"]
    page = wheelhouse / "rocm7.2/gfx90a/simple/tiny/index.html"
    assert (good["sha256"] in page.read_text(), bad["sha256"] in page.read_text()) == (True, False)
    assert hipbuild.fails(5, "index", "promote", bad["path"])["code"] == "withdrawn"

    monkeypatch.delenv("WRONG_ON")
    assert hipbuild.wheel(second)["cached"]
    monkeypatch.setenv("WRONG_ON", "0")
    verify(hipbuild, 5, bad["path"])
    listed = {row["version"]: row["state"] for row in hipbuild.ok("index", "list")["artifacts"]}
    assert listed == {good["version"]: "current", bad["version"]: "withdrawn"}


def test_a_cached_build_runs_its_outstanding_checks(hipbuild, recipe, gpus):
    error = hipbuild.wheel_fails(5, recipe, "--require-gpu")
    assert (error["code"], len(rows(hipbuild))) == ("gpu-required", 1)
    gpus()
    node = runner(f'echo "$1" >> asked; shift; STAND_IN_GPUS={MI210} exec "$@"')
    for _ in range(2):
        artifact = hipbuild.wheel(recipe, "--require-gpu", node)
        assert (artifact["cached"], statuses(artifact)["answer"]) == (True, "passed")
    assert Path("asked").read_text() == "one word\n", "one allocation, and only once"

    Path("answer.py").write_text("print('a better check')")
    artifact = hipbuild.wheel(recipe, node)
    assert artifact["cached"]
    assert check_named(artifact, "answer")["detail"] == "GPU 0: a better check"


def test_a_result_applies_only_to_the_script_that_produced_it(hipbuild, wheel, recipe, gpus):
    def build(status, *flags):
        ran = hipbuild("wheel", recipe, "--fat", "--arch=gfx90a,gfx1030", *flags, "--json")
        assert ran.status == status
        return {c["status"] for c in ran.json["artifacts"][0]["checks"] if c["name"] == "answer"}

    gpus(MI210)
    verify(hipbuild, 0, wheel)
    gpus()
    assert build(0) == {"passed", "not-run"}
    Path("answer.py").write_text("raise SystemExit('stricter')")
    assert build(0) == {"not-run"}

    gpus(MI210)
    assert check_named(verify(hipbuild, 5, wheel), "answer")["detail"] == "GPU 0: stricter"
    gpus()
    Path("answer.py").write_text("raise SystemExit('as strict')")
    assert build(5) == {"failed", "not-run"}
    recipe.write_text(recipe.read_text().replace(OWN_CHECK, ""))
    assert build(0) == set()
    assert set(states(hipbuild).values()) == {"current"}


def test_a_cached_build_does_not_reuse_another_machines_rocm_result(hipbuild, wheel, recipe, gpus):
    gpus()
    assert statuses(hipbuild.wheel(recipe, "--fat", arch="gfx90a gfx1030"))["rocm"] == "passed"
    del os.environ["LD_LIBRARY_PATH"]
    assert statuses(hipbuild.wheel(recipe, "--fat", arch="gfx90a gfx1030"))["rocm"] == "not-run"


def test_the_nodes_own_rocm_is_used(hipbuild, wheel, stand_in_runtime):
    node = runner(f'shift; LD_LIBRARY_PATH="{stand_in_runtime}" STAND_IN_GPUS={MI210} exec "$@"')
    verified = verify(hipbuild, 0, wheel, node, "--require-gpu")
    assert {statuses(rows(hipbuild)["gfx90a"])[name] for name in GPU_CHECKS} == {"passed"}
    assert statuses(verified)["rocm"] == "not-run"


def test_scripts_are_not_run_if_the_artifact_cannot_be_loaded(
    hipbuild, hip_project, monkeypatch, tmp_path
):
    Path("load.py").write_text(
        "import ctypes, tiny\nctypes.CDLL(tiny.__path__[0] + '/libkernel.so')"
    )
    artifact = hipbuild.wheel(
        hip_project.recipe('[[check]]\nname = "own"\nscript = "load.py"\nruns = "once"')
    )
    assert statuses(artifact)["own"] == "passed"
    monkeypatch.setenv("HIPBUILD_TOOLCHAIN_DIR", str(tmp_path / "none"))
    assert statuses(verify(hipbuild, 0, artifact["path"]))["own"] == "not-run"


def test_generic_code_has_separate_results_for_each_gpu_model():
    def ran(status, target, gpu):
        check = Check("gpu-code", status, "", target, gpu, decisive=True)
        return SimpleNamespace(checks=[check], check_scripts=())

    def withdrawn(*runs):
        known = merged_results(runs, ())
        return [name for name in ("gfx1100", "gfx11-generic") if withdrawal(known, Target(name))]

    assert withdrawn(ran("failed", "gfx1100", "gfx1100")) == ["gfx1100"]
    failure = ran("failed", "gfx11-generic", "gfx1101")
    assert withdrawn(failure, ran("passed", "gfx11-generic", "gfx1151")) == ["gfx11-generic"]
    assert withdrawn(failure, ran("passed", "gfx11-generic", "gfx1101")) == []


def test_a_runner_may_print_prefix_lines_and_select_the_gpu(hipbuild, wheel, gpus):
    gpus(*["gfx1036"] * 5, MI210)
    node = runner('echo "job 7 queued" >&2; shift; HIP_VISIBLE_DEVICES=5 "$@" | sed -u "s/^/0: /"')
    assert check_named(verify(hipbuild, 0, wheel, node), "answer")["detail"].endswith("on 5")
    assert "job 7 queued" in hipbuild.last.err


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'srun: error: invalid partition' >&2; exit 1", "status 1: srun: error: invalid"),
        ("exit 0", "exited early with status 0"),
        ('shift; exec "$@" </dev/null', "forwards standard input"),
        (None, "failed to run no-such-srun"),
    ],
)
def test_a_broken_runner_fails_without_withdrawing_the_build(hipbuild, wheel, gpus, script, cause):
    gpus(MI210)
    verified = verify(hipbuild, 5, wheel, runner(script) if script else "--runner=no-such-srun")
    assert cause in check_named(verified, "gpu-probe")["detail"]
    assert (statuses(verified)["load"], statuses(verified)["gpu-code"]) == ("passed", "not-run")
    assert set(states(hipbuild).values()) == {"current"}


def test_ctrl_c_in_the_queue_keeps_the_build_and_leaves_no_process(hipbuild, recipe):
    node = runner("echo $$ > pid.part; mv pid.part pid; exec sleep 600")
    command = [sys.executable, "-m", "hipbuild", "wheel", recipe, "--arch=gfx90a", node]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as child:
        wait_until(Path("pid").exists)
        child.send_signal(signal.SIGTERM)
    assert child.returncode == 130
    assert not is_running(int(Path("pid").read_text()))
    artifact = hipbuild.wheel(recipe)
    assert (artifact["cached"], statuses(artifact)["gpu-code"]) == (True, "not-run")


def test_once_and_per_target_checks_run_without_a_gpu(hipbuild, plain, tmp_path, monkeypatch):
    Path("each.py").write_bytes(
        b"\xef\xbb\xbfimport sys\r\nassert sys.argv[1] != 'gfx942', 'no'\r\n"
    )
    Path("once.py").write_text("import sys\nprint('nothing to compare')\nsys.exit(77)")
    recipe = plain.recipe(
        '[[check]]\nname = "each"\nscript = "each.py"\nruns = "per-target"\nimports = ["later"]\n'
        '[[check]]\nname = "once"\nscript = "once.py"\nruns = "once"\n',
        device_code='"jit"',
    )
    artifact = hipbuild.wheel(recipe)
    assert "No module named 'later'" in check_named(artifact, "each")["detail"]
    assert statuses(artifact)["each"] == statuses(artifact)["once"] == "not-run"

    (tmp_path / "later.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert statuses(hipbuild.wheel(recipe))["each"] == "passed"
    assert "AssertionError: no" in hipbuild.wheel_fails(5, recipe, arch="gfx942")["detail"]
    assert states(hipbuild) == {"gfx90a": "current", "gfx942": "withdrawn"}
    Path("once.py").unlink()
    assert "read the script of check once" in hipbuild.wheel_fails(2, recipe)["message"]
