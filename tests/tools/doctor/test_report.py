import os
import pwd
import socket
from pathlib import Path

import pytest
from support.stand_ins import python_with_torch

from hipbuild.tools.doctor.anonymous import Anonymizer

pytestmark = pytest.mark.usefixtures("no_toolchains")


@pytest.fixture
def become(monkeypatch):
    """Fake the user account and the host name of this process."""

    def change(user, host, full_name=""):
        account = pwd.struct_passwd((user, "x", os.getuid(), 0, f"{full_name},,,", "/", "/bin/sh"))
        monkeypatch.setattr(pwd, "getpwuid", lambda _uid: account)
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        monkeypatch.setenv("USER", user)

    return change


def report(hipbuild, *flags):
    return Path(hipbuild("doctor", "--report", *flags, "--json").json["report"]).read_text()


def install_stub(venv, name, version):
    directory = next(venv.glob("lib/*/site-packages")) / f"{name}-{version}.dist-info"
    directory.mkdir()
    (directory / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    )


def test_the_report_describes_the_machine_without_identifying_the_user(
    hipbuild, machine, become, tmp_path, monkeypatch
):
    become("jdoe", "lynx07.hpc.uni-example.de", "Jane Q. Okafor")
    project = tmp_path / "Users/Maria O'Neil (lab)/secret project"
    project.mkdir(parents=True)
    python_with_torch(project / ".venv", "7.2")
    install_stub(project / ".venv", "okafor_tools", "1.0+lynx07")
    install_stub(project / ".venv", "einops", "0.8.1")
    machine.with_gpus(90010, 90010)
    machine.write("proc/cpuinfo", "model name\t: AMD EPYC 7763 64-Core Processor\n")
    monkeypatch.chdir(project)
    monkeypatch.delenv("HIPBUILD_PYTHON")
    for name, value in {
        "HIPBUILD_CACHE_DIR": f"{tmp_path}/scratch/project_465000123/bob smith/cache",
        "HIPBUILD_INDEX_URL": "https://jdoe:hunter2hunter2@pypi.corp.example/t0ken/simple",
        "HIPBUILD_SLURM_ACCOUNT": "okafor-lab",
        "HIPBUILD_SECRET_ENV": "ROCM_LICENCE",
        "ROCM_LICENCE": "731",
        "HIP_API_TOKEN": "947",
        "ROCM_JDOE_FLAG": "1",
        "NCCL_COMM_ID": "lynx09:29500",
        "LD_LIBRARY_PATH": "/home/carol/My Libs/lib:/opt/rocm-7.2.0/lib:/users/dave",
        "ROCR_VISIBLE_DEVICES": "GPU-000000000000abc1",
        "HIP_VISIBLE_DEVICES": "0",
        "HSA_OVERRIDE_GFX_VERSION": "9.0.10",
        "HF_TOKEN": "hf_abcdefgh",
    }.items():
        monkeypatch.setenv(name, value)

    text = report(hipbuild)

    private = (
        "jdoe jane okafor lynx uni-example maria neil lab) secret.project 465000123 bob smith "
        "hunter2 corp.example t0ken carol libs dave abc1 hf_ =731 =947 pytest"
    )
    assert [word for word in private.split() if word.replace(".p", " p") in text.lower()] == []
    for fact in (
        "CPU: AMD EPYC 7763",
        "gpu: gfx90a (MI210, MI250, MI250X) at 0000:01:00.0",
        "driver: amdgpu 6.16.13",
        "7.2.4 with HIP 7.2",
        "for HIP 7.2",
        "einops==0.8.1",
        "HSA_OVERRIDE_GFX_VERSION=9.0.10",
        "ROCR_VISIBLE_DEVICES=GPU-<id>",
        "LD_LIBRARY_PATH=/home/.../lib:/opt/rocm-7.2.0/lib:/...\n",
        "/.../.venv/bin/python",
        "NCCL_COMM_ID is set",
    ):
        assert fact in text


@pytest.mark.parametrize(
    ("user", "host"), [("a", "gfx90a"), ("amd", "mi210"), ("root", "ubuntu"), ("al", "pc")]
)
def test_short_or_common_names_do_not_garble_the_text(become, user, host):
    become(user, host)
    clean = Anonymizer((), ()).clean
    sentence = "AMD MI210 (gfx90a) on Ubuntu: a build knows all, and installs amdgpu by PCI id"
    assert clean(sentence) == sentence
    assert clean(f"/home/{user}/{host}/.venv/bin/python3.12") == "/home/.../.venv/bin/python3.12"


@pytest.mark.parametrize(
    ("text", "cleaned"),
    [
        ("al-tools==1.0+al2", "<user>-tools==1.0+<user>2"),
        ("kernel: 6.8.0-mybigbox", "kernel: 6.8.0-my<host>"),
        ("big_box and BIG-BOX.lan", "<host> and <host>"),
        ("from https://wheels.lab.example/~bo/simple", "from <url>"),
        ("from file:///srv/bo/wheels", "from <url>"),
        ("https://bo:sesame77@repo.radeon.com/rocm/?key=1", "https://repo.radeon.com/rocm/"),
        ("https://repo.radeon.com.lab.example/x", "<url>"),
        ("git@forge:bo/kernels.git", "<address>"),
        ("cannot reach 10.12.0.7:3128 or proxy.lab.edu", "cannot reach <host>:3128 or <host>"),
        ("srun: error: nid0042: task 0: Aborted", "srun: error: <host>: task 0: Aborted"),
        ("nid0042:81:81 [0] NCCL WARN", "<host>:81:81 [0] NCCL WARN"),
        ("[nid0042:00081] Signal: Aborted", "[<host>:00081] Signal: Aborted"),
        ("-L/users/bo/lib -I~bo/include ../bo/x", "-L/.../lib -I.../include ..."),
        ("Uuid: GPU-8f2c1a7b90d3e455", "Uuid: GPU-<id>"),
        ("UUID: 5aff74a1-0000-1000-80c5-4f3e2d1c0b9a", "UUID: <id>"),
        ("the licence is opensesame", "the licence is ***"),
        ("nvidia-cublas==12.1.3.1 on 5.15.153.1-microsoft", None),
        ("/dev/kfd, /dev/dri/renderD128 and pkg/_C.so in rocm7.2/gfx90a", None),
    ],
)
def test_program_output_is_anonymized(become, text, cleaned):
    become("al", "big-box")
    assert Anonymizer((), ["opensesame"]).clean(text) == (cleaned or text)


def test_the_report_includes_stored_check_results(hipbuild, add):
    add("kernels-1.0", "gfx90a")
    text = report(hipbuild)
    assert "  kernels==1.0 in rocm7.2/gfx90a, current\n" in text
    assert "    passed   targets: " in text


def test_the_report_is_written_even_if_a_check_fails(hipbuild, machine):
    machine.on_the_bus("0000:03:00.0", 0x1002, 0x744C)
    ran = hipbuild("doctor", "--report")
    assert ran.status == 5
    assert f"wrote {Path.cwd()}/hipbuild-report.txt" in ran.out
    assert "failed   driver: amdgpu is not loaded" in Path("hipbuild-report.txt").read_text()


def test_no_file_is_replaced(hipbuild):
    Path("hipbuild-report.txt").write_text("my notes")
    Path("hipbuild-report-2.txt").symlink_to("elsewhere")
    assert Path(hipbuild.ok("doctor", "--report")["report"]).name == "hipbuild-report-3.txt"
    for taken in ("hipbuild-report.txt", "hipbuild-report-2.txt"):
        assert hipbuild.fails(2, "doctor", "--report", taken)["code"] == "name-clash"
    assert Path("hipbuild-report.txt").read_text() == "my notes"
    assert not Path("elsewhere").exists()
    assert hipbuild.ok("doctor", "--report", "new.txt")["report"] == f"{Path.cwd()}/new.txt"
