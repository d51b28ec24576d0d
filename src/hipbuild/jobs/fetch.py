"""Download all that a build and its checks need, so that they can run with no network."""

import secrets

from hipbuild import events, files
from hipbuild.builder import (
    Budget,
    Pinned,
    Plan,
    Resolver,
    Workspace,
    fetch_requirements,
    prepare_build,
    probe_plan,
)
from hipbuild.config import Settings
from hipbuild.errors import HipbuildError

_PROBE_FETCHED = "probe-fetched"


def fetch_for(plan: Plan, resolver: Resolver, budget: Budget) -> Pinned:
    settings = resolver.settings
    if plan.toolchain:
        # The checks load the artifact, for which a managed ROCm needs more than for linking it.
        plan.toolchain.candidate.provide(plan.recipe.requires.components, runtime=True)
    pinned = _try_out(plan, resolver)
    if plan.recipe.verify.device_code != "none" and plan.toolchain:
        _fetch_probe(plan, settings, budget)
    return pinned


def _try_out(plan: Plan, resolver: Resolver) -> Pinned:
    """Only a checkout tells its submodules, and only its backend tells all that it requires."""
    workspace = Workspace.of(resolver.settings, f"fetch-{plan.slug}-{secrets.token_hex(4)}")
    try:
        with files.locked(workspace.lock_file, None):
            environment = prepare_build(plan, workspace, resolver.settings, budget=None)
            return fetch_requirements(environment, resolver)
    finally:
        workspace.remove()
        files.remove(workspace.lock_file)


def _fetch_probe(plan: Plan, settings: Settings, budget: Budget) -> None:
    """A GPU node builds it. Once in a run is enough."""
    if (mark := budget.pool / f"{_PROBE_FETCHED}-{plan.interpreter.abi}").exists():
        return
    mark.touch()
    try:
        probe = probe_plan(plan.targets, plan.interpreter, settings)
        _try_out(probe, Resolver(settings, plan.interpreter, update=False))
    except HipbuildError as error:
        events.warn(f"with no network, the checks on a GPU will not run: {error.message}")
