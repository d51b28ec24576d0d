"""Make the environment that a build's steps run in."""

from pathlib import Path

from hipbuild.plan.model import Plan
from hipbuild.plan.requirements import Resolver
from hipbuild.steps.baseline import note_source_files
from hipbuild.steps.budget import Budget
from hipbuild.steps.ccache import CompilerCache
from hipbuild.steps.environment import BuildEnvironment
from hipbuild.steps.isolation import can_cut_network
from hipbuild.steps.launcher_choice import launcher_for
from hipbuild.steps.workspace import Workspace
from hipbuild.toolchain.candidate import Candidate
from hipbuild.toolchain.trial import try_kernel


def set_up(
    plan: Plan,
    workspace: Workspace,
    project: Path,
    *,
    rocm: Candidate | None,
    resolver: Resolver,
    cache: CompilerCache,
    budget: Budget | None,
) -> BuildEnvironment:
    """Provide the toolchain and the launcher. With no `budget`, nothing is to be compiled."""
    note_source_files(workspace.root)
    machine, toolchain, launcher = plan.machine, None, None
    if rocm and machine.host:
        # The compiler is tried before the components, which are far larger, are downloaded.
        try_kernel(rocm.provide(()), machine.host, plan.targets, machine.variables, cache.memo)
        toolchain = rocm.view(plan.recipe.requires.components, workspace.plain_root / "toolchain")
    if budget:
        launcher = launcher_for(plan, workspace, project, toolchain, cache, budget)
    needs_network = machine.allows_network or (machine.has_launcher and cache.is_on_a_server)
    return BuildEnvironment(
        plan=plan,
        workspace=workspace,
        project=project,
        toolchain=toolchain,
        resolver=resolver,
        jobs=budget.jobs if budget else 1,
        cuts_network=not needs_network and can_cut_network(),
        launcher=launcher,
    )
