"""`hipbuild verify` and `hipbuild probe`."""

from typing import TYPE_CHECKING

import click

from hipbuild.base.settings.flags import SettingFlags
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import check_rows, shown, table

if TYPE_CHECKING:
    from typing_extensions import Unpack

_python_option = option.path("--python", "EXE", "The Python to check against, with its torch.")
_rocm_option = option.path("--rocm", "PATH|VERSION", "The ROCm to run with, if torch brings none.")


@click.command(epilog="Example: hipbuild verify my.whl --require-gpu --runner 'srun --gres=gpu:1'")
@click.argument("paths", metavar="PATH...", type=completion.PATH, nargs=-1, required=True)
@option.arch
@_python_option
@_rocm_option
@option.require_gpu
@option.runner
@option.wheelhouse
@option.offline
@reports
def verify(
    outcome: Outcome, paths: tuple[str, ...], require_gpu: bool, **flags: "Unpack[SettingFlags]"
) -> None:
    """Check an artifact, on a GPU too if there is one. This loads it, and so runs its code.

    PATH is anyone's wheel, archive, library or folder. If a folder holds artifacts, each is
    checked. Results for a file of a wheelhouse are added to its record. For a copy of such a file,
    --wheelhouse says where the record is.

    --arch names the GPUs that it must run on, and --require-gpu then holds for each of them.
    Without --arch it is checked for the targets that it has, and one GPU is enough.
    """
    from hipbuild.tools.verify import Verified, verify_paths

    artifacts: list[Verified] = []
    outcome.document["artifacts"] = artifacts
    arch = flags.pop("arch") or ()  # The setting of that name is for builds.
    settings = option.load_settings(**flags)
    for verdict in verify_paths(paths, arch, settings, require_gpu=require_gpu):
        result = verdict.verified
        if verdict.error:
            outcome.errors.append(verdict.error)
        if not result:
            continue
        artifacts.append(result)
        rows = check_rows(result.checks)
        if result.recorded_in:
            rows.append(("recorded", f"in {shown(result.recorded_in)}"))
        rows += [("withdrawn", f"from {index}") for index in result.withdrawn]
        outcome.lines += [str(result.path), *table(rows, "  ")]


@click.command(epilog="Example: hipbuild probe --runner 'srun --gres=gpu:1'")
@_python_option
@_rocm_option
@option.require_gpu
@option.runner
@option.offline
@reports
def probe(outcome: Outcome, require_gpu: bool, **flags: "Unpack[SettingFlags]") -> None:
    """Run kernels with known answers on this machine's GPUs."""
    from hipbuild.builder.probe import probe_gpus

    gpus, checks, error = probe_gpus(option.load_settings(**flags), require_gpu=require_gpu)
    outcome.document |= {"gpus": gpus, "checks": checks}
    if error:
        outcome.errors.append(error)
    outcome.lines += table(check_rows(checks))
