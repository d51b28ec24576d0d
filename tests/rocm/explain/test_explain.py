"""Logs as they come. These lines are of faults that take a GPU, or packages of no registry."""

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
    ("line", "kind", "words"),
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
            "asks for libbitsandbytes_rocm84.so",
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
            "--arch gfx1030, and run that as one: `export HSA_OVERRIDE_GFX_VERSION=10.3.0`",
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
        ("error: invalid target ID 'gfx90a;gfx942'; format is", "unknown-target", "of its own"),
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
            "another maker's",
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
def test_a_line_gets_its_cause_and_cure(line, kind, words):
    (cause,) = explain_text(f"started\n{line}\n").causes
    assert cause.kind == kind
    assert words in f"{cause.cause} {cause.cure}"


def test_the_cause_comes_before_what_it_led_to_wherever_it_stands(hipbuild):
    Path("a.log").write_text(
        "UserWarning: The installed version of bitsandbytes was compiled without GPU support\n"
        "OSError: libhipblas.so.2: cannot open shared object file: No such file or directory\n"
    )
    lines = hipbuild("explain", "a.log").out.splitlines()
    assert [line.split()[0] for line in lines[:5]] == [
        "missing-library",
        "line",
        "cause",
        "cure",
        "run",
    ]
    assert lines[4:6] == ["  run     hipbuild toolchain list", "  which led to bitsandbytes-name"]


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


def test_of_several_targets_none_is_guessed():
    explanation = explain_text(
        "--offload-arch=gfx90a --offload-arch=gfx942\ninvalid device function"
    )
    assert explanation.facts.target is None
    assert explanation.causes[0].command == "hipbuild doctor --project"


def test_an_nvidia_machine_gets_no_rocm_cause_wherever_its_gpu_is_named(hipbuild):
    log = "CUDA error: no kernel image is available\n" + "step\n" * SIZE
    assert explained(hipbuild, log) != []
    assert explained(hipbuild, f"{log}GPU 0: NVIDIA A100-SXM4-80GB\n") == []
    assert "with an NVIDIA GPU" in hipbuild("explain", "a.log").out
    (finding,) = explained(hipbuild, f"{log}GPU 0: NVIDIA A100\nNo space left on device\n")
    assert finding["kind"] == "no-space"


def test_the_card_is_chosen_beside_an_integrated_gpu():
    log = "Device 0: A, gfx1036\nDevice 1: B, gfx1100\nROCm error: invalid device function"
    assert explain_text(log).causes[0].command == "export ROCR_VISIBLE_DEVICES=1"


def test_an_unknown_error_beside_a_known_one_is_shown(hipbuild):
    Path("a.log").write_text("k.hip:1:2: error: typo\n[2/9] next\nNo space left on device\n")
    assert (
        "first error is in line 1:\n  k.hip:1:2: error: typo\n" in hipbuild("explain", "a.log").out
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
def test_logs_as_they_come(hipbuild, content):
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


def test_standard_input():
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
def test_what_only_looks_like_a_failure(hipbuild, text):
    assert explained(hipbuild, text) == []
    assert hipbuild("explain", "a.log").out.startswith("hipbuild knows no failure in this log\n")


def test_a_compilers_illegal_instruction_is_not_the_cpus():
    assert explain_text("error: Illegal instruction detected: Operand has").causes == []


def test_a_good_build_has_none_in_its_log_or_its_output(hipbuild, hip_project):
    ran = hipbuild("wheel", hip_project.recipe(), "--arch", "gfx90a", "-v")
    assert "no ROCm-capable device" in ran.out
    log = Path(ran.err.partition("log: ")[2].partition("\n")[0]).read_text()
    as_json = hipbuild("wheel", hip_project.recipe(), "--arch", "gfx90a", "--json").out
    assert explained(hipbuild, log + ran.err + ran.out + as_json) == []
    assert hipbuild.last.json["first_error"] is None


def test_an_unknown_failure_is_called_that_and_its_first_error_is_shown(hipbuild):
    Path("a.log").write_text("ok\n10:01 k.hip:1:2: error: no https://me:secret@host/\x07\n")
    assert hipbuild("explain", "a.log").out == (
        "hipbuild knows no failure in this log\nthe log's first error is in line 2:\n"
        "  10:01 k.hip:1:2: error: no https://host/\\x07\nthe log tells\n  vendor  amd\n"
    )


@pytest.mark.parametrize("content", [None, b"PK\x03\x04zip"])
def test_what_is_no_log(hipbuild, content):
    if content:
        Path("a.log").write_bytes(content)
    assert hipbuild.fails(2, "explain", "a.log")["code"] == "bad-log"
