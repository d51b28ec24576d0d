"""The other end of a ticket: carry it out, and leave the result beside it."""

import os
from pathlib import Path

from hipbuild import events
from hipbuild.builder.variables import passed_variables
from hipbuild.config import Settings
from hipbuild.errors import HipbuildError, as_hipbuild_error
from hipbuild.jobs import ticket as tickets
from hipbuild.jobs.container.job import ImageJob
from hipbuild.jobs.local import local_jobs
from hipbuild.jobs.run import job_for
from hipbuild.jobs.ticket import Failure, Result, Ticket
from hipbuild.jobs.verify import Verifier
from hipbuild.recipe import choose_options
from hipbuild.source import ChosenSource, Fetching, NotStagedError, choose_source, staged_source


def work(folder: Path) -> int:
    """Return the exit code."""
    ticket, result = tickets.read(folder / tickets.TICKET, Ticket), Result()
    os.environ.update(ticket.variables)
    if ticket.umask is not None:
        os.umask(ticket.umask)
    errors: list[HipbuildError] = []
    try:
        errors = _carry_out(ticket, result)
    except NotStagedError as request:
        result.needs_source, result.hip = True, request.hip
    except (HipbuildError, OSError) as error:
        errors = [as_hipbuild_error(error)]
    for failed in errors if not ticket.staged else ():  # For whoever reads the job's log.
        events.note(f"error: {failed.message}")
    result.failures = list(map(Failure.of, errors))
    tickets.write(folder / tickets.RESULT, result)
    return max((failed.exit_code for failed in errors), default=0)


def _carry_out(ticket: Ticket, result: Result) -> list[HipbuildError]:
    order, settings = ticket.order, Settings.from_table(ticket.settings)
    # The order's options and variables were checked, and its secrets hidden, in another process.
    choose_options(order.file.recipe, order.options)
    passed_variables(settings)
    artifact = ticket.artifact and _artifact_at(ticket.artifact)
    if artifact and not order.image:
        verifier = Verifier(order.applied_to(settings), order.targets, ticket.require_gpu)
        return [each for each in verifier.verify_all([artifact]) if isinstance(each, HipbuildError)]
    source = _source_of(ticket, settings)
    with local_jobs(
        [order], settings, update=ticket.update, require_gpu=ticket.require_gpu
    ) as local:
        job = job_for(order, source, ticket.pins, local)
        if artifact:
            assert isinstance(job, ImageJob)
            return job.verify(artifact)
        if ticket.action == "build":
            result.artifact, errors = job.run()
            return errors
        result.fetched = job.published() if ticket.action == "look" else job.fetch()
    return []


def _source_of(ticket: Ticket, settings: Settings) -> ChosenSource:
    order, fetching = ticket.order, Fetching(settings, update=ticket.update)
    if ticket.staged:
        return staged_source(order.file.recipe, ticket.staged, fetching)
    source = choose_source(order.file, fetching, ref=order.ref, local=order.source)
    if ticket.pins.source:
        source.provider.hold_at(ticket.pins.source)
    return source


def _artifact_at(path: Path) -> Path:
    if path.name != tickets.RESULT:
        return path
    built = tickets.read(path, Result).artifact
    assert built  # Slurm starts this job only after that one has succeeded.
    return built.path
