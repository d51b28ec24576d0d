"""Explain logs in any format. These errors need a GPU or unavailable packages to reproduce."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from hipbuild.rocm.explain.blocks import MARGIN, SIZE
from hipbuild.rocm.explain.explanation import explain_text

ROCBLAS = (
    "rocBLAS error: Cannot read /opt/rocm/lib/rocblas/library/TensileLibrary.dat: "
    "Illegal seek for GPU arch : gfx1031"
)
LOG = f"Loading modèle\n\n{ROCBLAS}\nAborted (core dumped)\n"


def explained(hipbuild, content):
    Path("a.log").write_bytes(content if isinstance(content, bytes) else content.encode())
    return hipbuild.ok("explain", "a.log")["findings"]


@pytest.mark.parametrize(
    ("line", "kind", "phrase"),
    [
        ("RuntimeError: HIP error: invalid device function", "no-code-for-gpu", "doctor --project"),
        ("ROCm error: no kernel image is available for execution", "no-code-for-gpu", "this GPU"),
        ('"hipErrorNoBinaryForGpu: Unable to find code object"', "no-code-for-gpu", "this GPU"),
        (
            "No compatible code objects found for: gfx1152, value of",
            "no-code-for-gpu",
            "integrated GPU, gfx1152",
        ),
        (
            "Cannot find CO in the bundle x for ISA: amdgcn-amd-amdhsa--gfx90a:xnack-",
            "no-code-for-gpu",
            "--arch gfx90a",
        ),
        (
            "Device 0: RX 6600, gfx1032 (0x1032)\nerror: invalid device function",
            "no-code-for-gpu",
            "=10.3.0",
        ),
        (
            "a.h:5: error: reference to __host__ function '__glibcxx_assert_fail' in",
            "libstdcxx-assertions",
            "older g++",
        ),
        ("Could not initialize Tensile library: No devices found", "two-rocms", "LD_LIBRARY_PATH"),
        (
            "RuntimeError: Configured ROCm binary not found at /v/libbitsandbytes_rocm84.so",
            "bitsandbytes-name",
            "looks for libbitsandbytes_rocm84.so",
        ),
        (
            "No compatible ROCm binary found at /v/bitsandbytes",
            "bitsandbytes-name",
            "hipbuild wheel bitsandbytes",
        ),
        (
            "The installed version of bitsandbytes was compiled without GPU support.",
            "bitsandbytes-name",
            "CPU",
        ),
        (
            ROCBLAS,
            "rocblas-lacks-target",
            "--arch gfx1030, and run the GPU as that target: `export HSA_OVERRIDE_GFX_VERSION=10.3.0`",
        ),
        (ROCBLAS.replace("1031", "1036"), "rocblas-lacks-target", "ROCR_VISIBLE_DEVICES"),
        (
            "Device 0: A, gfx1100 (0x1100)\nDevice 1: B, gfx1036 (0x1036)\ninvalid device function",
            "no-code-for-gpu",
            "integrated GPU, gfx1036",
        ),
        (
            "libjpeg.so.9: cannot open shared object file\nlibhipblas.so.3: cannot open shared object file",
            "missing-library",
            "HIP 7",
        ),
        (
            "rank 0 | RuntimeError: HIP error: invalid device function",
            "no-code-for-gpu",
            "this GPU",
        ),
        ("\x1b[31mKilled\x1b(B\x1b[m", "out-of-memory", "-j"),
        ("*** JOB 7 CANCELLED DUE TO TIME LIMIT ***\nsrun: task 0: Killed", "time-limit", "--time"),
        ("srun: error: nid001: task 0: Out Of Memory", "out-of-memory", "-j"),
        ("returned a non-zero code: 137", "out-of-memory", "-j"),
        ("lld: error while loading shared libraries", "compiler-cannot-start", "pass-env"),
        ("error: invalid target ID 'gfx1170'; format is", "unknown-target", "newer than this ROCm"),
        ("error: invalid target ID 'gfx950'; format is", "unknown-target", "too old for gfx950"),
        (
            "error: invalid target ID 'gfx90a;gfx942'; format is",
            "unknown-target",
            "a separate --offload-arch",
        ),
        (
            'CMake Error at a:1:\n  By not providing "Findhip.cmake" in',
            "no-hip-package",
            "-complete",
        ),
        ('configuration file provided by "hipblas-common"', "missing-component", "add hipblas to"),
        ("no version of\npytorch-triton-rocm{platform_machine ==", "uv-triton", "--torch-index"),
        (ROCBLAS.replace("1031", "950"), "rocblas-lacks-target", "gfx950 (MI350X, MI355X)"),
        (">>> torch.version.hip is None", "cuda-torch", "--torch-index"),
        (
            "ImportError: libcudart.so.12: cannot open shared object file",
            "built-for-cuda",
            "another vendor's",
        ),
        (
            "ImportError: libc10_hip.so: cannot open shared object file",
            "missing-library",
            "import torch first",
        ),
        ("\tlibrccl.so.1 => not found", "missing-library", "ROCm's librccl.so.1"),
        ("hipSetDevice: Returned hipErrorInvalidDevice", "no-access", "render and video"),
        ("hipLaunchKernel: Returned hipErrorInvalidDeviceFunction", "no-code-for-gpu", "this GPU"),
        (
            "Memory access fault by GPU node-2 (Agent handle: 0x1) on address",
            "bad-override",
            "unset HSA_OVERRIDE",
        ),
        (
            "Queue aborting with error : HSA_STATUS_ERROR_INVALID_ISA: The",
            "bad-override",
            "unset HSA_OVERRIDE",
        ),
        (
            "p2p.cc:256 NCCL WARN hipIpcGetMemHandle failed : invalid argument",
            "ipc-mode",
            "HSA_ENABLE_IPC_MODE_LEGACY",
        ),
        ("web-1  | llama exited with code 132", "wrong-cpu", "native"),
        ("srun: error: n1: task 0: Exited with exit code 137", "out-of-memory", "-j"),
        ("slurmstepd: error: Detected 1 oom-kill event(s)", "out-of-memory", "-j"),
        ("k.cpp:1:10: fatal error: mpi.h: No such file or directory", "missing-mpi", "MPI_HOME"),
        (
            "g++: error: unrecognized command-line option \u2018--offload-arch=gfx90a\u2019",
            "hip-as-cxx",
            "CMAKE_CXX_COMPILER",
        ),
    ],
)
def test_a_line_gets_its_cause_and_fix(line, kind, phrase):
    (cause,) = explain_text(f"started\n{line}\n").causes
    assert cause.kind == kind
    assert phrase in f"{cause.cause} {cause.cure}"


def test_a_cause_is_listed_before_its_effect_regardless_of_log_order(hipbuild):
    Path("a.log").write_text(
        "UserWarning: The installed version of bitsandbytes was compiled without GPU support\n"
        "OSError: libhipblas.so.2: cannot open shared object file: No such file or directory\n"
    )
    lines = hipbuild("explain", "a.log").out.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["missing-library", "line", "cause", "fix"]
    assert lines[3].startswith("  fix     start the program with hipbuild run -- COMMAND")
    assert lines[4] == "  which led to bitsandbytes-name"


def test_the_facts_come_from_the_whole_log(hipbuild):
    start = "$ uv sync\nUsing CPython 3.12.9\nGPU: AMD Instinct MI210\ntorch 2.9.1+rocm6.4\n"
    end = "/v/site-packages/mamba_ssm/a.so: undefined symbol: _ZN3c105ErrorC2E\n"
    (finding,) = explained(hipbuild, start + "step\n" * SIZE + end)
    assert finding["command"] == "hipbuild wheel mamba-ssm --arch gfx90a"
    assert hipbuild.last.json["facts"] == {
        "vendor": "amd",
        "gpu": "MI210",
        "target": "gfx90a",
        "torch": "2.9.1+rocm6.4",
        "torch_build": "rocm",
        "rocm": "6.4",
        "python": "3.12",
        "installer": "uv",
        "package": "mamba-ssm",
    }


def test_the_target_is_not_guessed_from_several():
    explanation = explain_text(
        "--offload-arch=gfx90a --offload-arch=gfx942\ninvalid device function"
    )
    assert explanation.facts.target is None
    assert explanation.causes[0].command == "hipbuild doctor --project"


def test_an_nvidia_machine_gets_no_rocm_cause_wherever_its_gpu_is_named(hipbuild):
    log = "CUDA error: no kernel image is available\n" + "step\n" * SIZE
    assert explained(hipbuild, log) != []
    assert explained(hipbuild, f"{log}GPU 0: NVIDIA A100-SXM4-80GB\n") == []
    assert "shows an NVIDIA GPU" in hipbuild("explain", "a.log").out
    (finding,) = explained(hipbuild, f"{log}GPU 0: NVIDIA A100\nNo space left on device\n")
    assert finding["kind"] == "no-space"


@pytest.mark.parametrize(
    "noise",
    [
        "copying configs/E=8,N=3584,device_name=NVIDIA_GeForce_RTX_4090.json -> build/lib",
        "-- The CUDA compiler identification is NVIDIA 12.4.131",
        "nvcc warning : incompatible redefinition for option 'compiler-bindir'",
        "Skipping link: torch-2.9.0-cp311-none-macosx_11_0_arm64.whl",
        "(from versions: 2.8.0+xpu, 2.9.0+xpu)",
    ],
)
def test_a_mention_of_another_vendor_does_not_decide_the_vendor(noise):
    assert explain_text(f"{noise}\n").facts.vendor is None


@pytest.mark.parametrize(
    "error",
    [
        "ImportError: libnvrtc.so.12: cannot open shared object file: No such file or directory",
        "AssertionError: Torch not compiled with CUDA enabled",
        "OSError: CUDA_HOME environment variable is not set",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "RuntimeError: operator torchvision::nms does not exist",
    ],
)
def test_a_fix_is_conditional_unless_the_log_shows_the_vendor(error):
    (unknown,) = explain_text(error).causes
    assert "If it is AMD" in unknown.cause
    assert unknown.cure.startswith("with an NVIDIA GPU, ")
    (on_amd,) = explain_text(f"GPU: AMD Radeon RX 7900 XTX\n{error}").causes
    assert "NVIDIA GPU" not in on_amd.cure


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        ("No module named 'pkg_resources'", 'wheel.requires = ["setuptools<70"]'),
        ("No module named 'yaml'", 'wheel.requires = ["pyyaml"]'),
        ("RuntimeError: Cannot find CUDA_HOME. CUDA must be available", "wheel.fake-cuda"),
        ("fatal error: 'hipfft/hipfft.h' file not found", 'requires.components = ["hipfft"]'),
        ("fatal error: 'rocjpeg/rocjpeg.h' file not found", "--rocm or --image"),
    ],
)
def test_the_fix_for_a_hipbuild_build_is_a_recipe_line_or_a_flag(error, fix):
    assert fix in explain_text(error, is_own_build=True).causes[0].cure


@pytest.mark.parametrize(
    "error",
    [
        "no member named 'invoke_one' in namespace 'cooperative_groups'",
        "no member named 'dim_threads' in 'cooperative_groups::thread_block'",
        "use of undeclared identifier '__fadd_rz'; did you mean '__fadd_rn'?",
        "use of undeclared identifier '__isGlobal'",
        "use of undeclared identifier '__vimax3_s32'",
    ],
)
def test_a_cuda_function_that_the_layer_does_not_provide_needs_a_port(error):
    (cause,) = explain_text(f"k.hip:6:6: error: {error}", is_own_build=True).causes
    assert error.split("'")[1] in cause.cause
    assert cause.cure.startswith("needs a port")


def test_the_discrete_gpu_is_preferred_to_an_integrated_one():
    log = "Device 0: A, gfx1036\nDevice 1: B, gfx1100\nROCm error: invalid device function"
    assert explain_text(log).causes[0].command == "export ROCR_VISIBLE_DEVICES=1"


def test_an_unknown_error_is_shown_along_with_a_known_one(hipbuild):
    Path("a.log").write_text("k.hip:1:2: error: typo\n[2/9] next\nNo space left on device\n")
    assert (
        "first error is on line 1:\n  k.hip:1:2: error: typo\n" in hipbuild("explain", "a.log").out
    )


@pytest.mark.parametrize(
    "content",
    [
        LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + LOG.encode("utf-16-be"),
        LOG.encode("utf-16-le"),
        b"one\n" + LOG.partition("\n")[2].encode("utf-16"),
        LOG.encode("utf-8-sig"),
        LOG.replace("\n", "\r"),
        LOG.replace(" ", "\N{NO-BREAK SPACE}"),
        LOG.encode("latin-1"),
        LOG.replace("Cannot read", "\x1b[1;31mCannot\x1b[0m\x1b[K read").replace(
            "gfx", "\x1b[1mgfx"
        ),
        "".join(f"2026-01-05T10:00:01.5Z [rank3]: 12: {line}\n" for line in LOG.splitlines()),
        LOG.replace("rocBLAS", " 10%|##  |\r 20%|### |\rrocBLAS"),
        LOG.rpartition("\nAb")[0],
        gzip.compress(LOG.encode()),
        gzip.compress(LOG.encode() + bytes(range(256)))[:-20],
    ],
    ids=range(15),
)
def test_any_encoding_and_line_format_is_read(hipbuild, content):
    (finding,) = explained(hipbuild, content)
    assert (finding["line"], finding["kind"]) == (3, "rocblas-lacks-target")
    assert finding["text"].endswith(ROCBLAS)


@pytest.mark.parametrize("filler", ["x", "one line\n"])
@pytest.mark.parametrize("shift", [-MARGIN - 60, -30, 0, MARGIN - 115, MARGIN - 40])
def test_a_line_is_found_across_the_end_of_a_block(hipbuild, filler, shift):
    before = (filler * 2 * SIZE)[: SIZE + shift]
    (finding,) = explained(hipbuild, f"{before} {ROCBLAS} {filler * 5000}")
    assert finding["line"] == before.count("\n") + 1
    assert "gfx1031" in finding["cause"]


def test_the_log_is_read_from_standard_input():
    command = [sys.executable, "-m", "hipbuild", "explain"]
    ran = subprocess.run(command, input=LOG.encode("utf-16"), capture_output=True, check=True)
    assert ran.stdout.startswith(b"rocblas-lacks-target\n  line 3  rocBLAS error")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "k.hip:7:3: warning: enumeration value 'hipErrorNoBinaryForGpu' not handled\n"
        '    7 |   puts("error: invalid device function");\n',
        'CMake Warning at CMakeLists.txt:4 (find_package):\n  By not providing "Findrccl.cmake" in\n',
        'CMake Warning at a:4:\n  By not\n\n  Could not find a package configuration file provided by "rccl"\n',
        "-- Could NOT find MPI (missing: MPI_C_FOUND)\n-- Looking for SIGKILL - found\nSIGILL... yes\n",
        "assert torch.version.hip is not None\nif torch.version.hip is None:\ntorch.version.hip: 6.4 cuda: None",
        "UserWarning: Failed to load: libjpeg.so.9: cannot open shared object file\n",
        '[W socket.cpp:6] (gai error: -2 - Name or service not known)\n"OOMKilled": false\noom_kill 0\n',
        "WARNING: Retrying (Retry(total=4)) after 'Temporary failure in name resolution'\n",
        "node:1 NCCL INFO Plugin load : libnccl-net.so: cannot open shared object file\n",
        "[132/137] Building CXX object Killed.cpp.o\nexit code 1370\n 137 files\n",
    ],
)
def test_text_that_only_resembles_a_failure_is_ignored(hipbuild, text):
    assert explained(hipbuild, text) == []
    assert hipbuild("explain", "a.log").out.startswith("no known failure was found in this log\n")


def test_a_compilers_illegal_instruction_is_not_the_cpus():
    assert explain_text("error: Illegal instruction detected: Operand has").causes == []


def test_a_successful_build_has_no_findings(hipbuild, hip_project):
    ran = hipbuild("wheel", hip_project.recipe(), "--arch", "gfx90a", "-v")
    assert "no ROCm-capable device" in ran.out
    log = Path(ran.err.partition("log: ")[2].partition("\n")[0]).read_text()
    as_json = hipbuild("wheel", hip_project.recipe(), "--arch", "gfx90a", "--json").out
    assert explained(hipbuild, log + ran.err + ran.out + as_json) == []
    assert hipbuild.last.json["first_error"] is None


def test_an_unknown_failure_shows_the_first_error(hipbuild):
    Path("a.log").write_text("ok\n10:01 k.hip:1:2: error: no https://me:secret@host/\x07\n")
    assert hipbuild("explain", "a.log").out == (
        "no known failure was found in this log\nthe first error is on line 2:\n"
        "  10:01 k.hip:1:2: error: no https://host/\\x07\ndetected in the log\n  vendor  amd\n"
    )


@pytest.mark.parametrize("content", [None, b"PK\x03\x04zip"])
def test_a_missing_file_or_an_archive_is_rejected(hipbuild, content):
    if content:
        Path("a.log").write_bytes(content)
    assert hipbuild.fails(2, "explain", "a.log")["code"] == "bad-log"
