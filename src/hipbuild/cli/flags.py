"""Flags that several commands have."""

import click

arch_option = click.option(
    "--arch", metavar="T", multiple=True, help="A target id or product name, or several."
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Say what would be done, and do none of it."
)
offline_option = click.option(
    "--offline", is_flag=True, default=None, help="Use only what is on this machine."
)
require_gpu_option = click.option(
    "--require-gpu", is_flag=True, help="Exit with 5 if the checks on a GPU did not run."
)
runner_option = click.option(
    "--runner", metavar="COMMAND", help="Reach the GPU through it, as in 'srun --gres=gpu:1'."
)
wheelhouse_option = click.option(
    "--wheelhouse", metavar="DIR", help="The wheelhouse. [default: wheels/ in the project]"
)
