"""`hipbuild verify` and `hipbuild probe`."""

from typing import TYPE_CHECKING

import click

from hipbuild.base.settings.flags import SettingFlags
from hipbuild.cli import completion, option
from hipbuild.cli.outcome import Outcome, reports
from hipbuild.cli.text import check_rows, display_path, table

if TYPE_CHECKING:
    from typing_extensions import Unpack

_python_option = option.path("--python", "PYTHON", "The Python (and its torch) to check against.")
_rocm_option = option.path(
    "--rocm", "PATH|VERSION", "The ROCm to run with, unless torch includes one."
)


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
    """Check that a wheel or program works, on a GPU if available.

    This loads the artifact and runs its code, so only use it on files that you trust.

    PATH is a wheel, archive, library or directory, which need not come from hipbuild. For a
    directory of artifacts, each one is checked. Results for a file in a wheelhouse are recorded
    there. To record results for a copy of such a file, specify its wheelhouse with --wheelhouse.

    --arch specifies the GPUs that the artifact must support, and --require-gpu then applies to each
    of them. Without --arch, it is checked for the targets that it contains, and one GPU is enough.
    """
    from hipbuild.tools.verify import Verified, verify_paths

    artifacts: list[Verified] = []
    outcome.document["artifacts"] = artifacts
    arch = flags.pop("arch") or ()  # The `arch` setting applies only to builds.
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
            rows.append(("results", f"saved in {display_path(result.recorded_in)}/"))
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
    """Test this machine's GPUs by running small kernels."""
    from hipbuild.builder.probe import probe_gpus

    gpus, checks, error = probe_gpus(option.load_settings(**flags), require_gpu=require_gpu)
    outcome.document |= {"gpus": gpus, "checks": checks}
    if error:
        outcome.errors.append(error)
    outcome.lines += table(check_rows(checks))
