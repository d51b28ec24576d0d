"""The other end of a ticket: carry it out, and leave the result beside it."""

import os
from contextlib import ExitStack
from pathlib import Path

from hipbuild import events
from hipbuild.builder import job_budget
from hipbuild.config import Settings
from hipbuild.errors import HipbuildError, from_os_error
from hipbuild.jobs import ticket as tickets
from hipbuild.jobs.build import jobs_for
from hipbuild.jobs.container.job import image_job
from hipbuild.jobs.local import LocalJobs
from hipbuild.jobs.ticket import Failure, Result, Ticket
from hipbuild.jobs.verify import Verifier
from hipbuild.source import Fetching, NotStagedError, choose_source, staged_source
from hipbuild.wheelhouse import Wheelhouse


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
        errors = [from_os_error(error) if isinstance(error, OSError) else error]
    for failed in errors if not ticket.staged else ():  # For whoever reads the job's log.
        events.note(f"error: {failed.message}")
    result.failures = list(map(Failure.of, errors))
    tickets.write(folder / tickets.RESULT, result)
    return max((failed.exit_code for failed in errors), default=0)


def _carry_out(ticket: Ticket, result: Result) -> list[HipbuildError]:
    order, settings = ticket.order, Settings.from_table(ticket.settings)
    artifact = ticket.artifact and _artifact_at(ticket.artifact)
    if artifact and not order.image:
        verifier = Verifier(order.applied_to(settings), order.targets, ticket.require_gpu)
        return [each for each in verifier.verify_all([artifact]) if isinstance(each, HipbuildError)]
    fetching = Fetching(settings, update=ticket.update)
    if ticket.staged:
        source = staged_source(order.file.recipe, ticket.staged, fetching)
    else:
        source = choose_source(order.file, fetching, ref=order.ref, local=order.source)
        if ticket.pins.source:
            source.provider.hold_at(ticket.pins.source)
    with ExitStack() as held:
        held.enter_context(settings.cache_in_use())
        budget = held.enter_context(job_budget(jobs_for([order.file.recipe], settings)))
        local = LocalJobs(Wheelhouse.open(settings.wheelhouse), settings, budget, held, False)
        choices = {"update": ticket.update, "require_gpu": ticket.require_gpu}
        if order.image:
            in_image = image_job(order, source, ticket.pins, local, **choices)
            if artifact:
                return in_image.verify(artifact)
        job = in_image if order.image else local.job(order, source, ticket.pins, **choices)
        if ticket.action == "look":
            result.fetched = job.published()
        elif ticket.action == "fetch":
            result.fetched = job.fetch()
        else:
            result.artifact, errors = job.run()
            return errors
    return []


def _artifact_at(path: Path) -> Path:
    if path.name != tickets.RESULT:
        return path
    built = tickets.read(path, Result).artifact
    assert built  # Slurm starts this job only after that one has succeeded.
    return built.path
