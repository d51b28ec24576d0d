"""What a run of builds came to, as text."""

import shlex
from typing import TYPE_CHECKING

from hipbuild.base.files import url_of
from hipbuild.base.wording import size_text
from hipbuild.cli.text import Verbatim, check_rows, headed_table, shown, table

if TYPE_CHECKING:
    from hipbuild.matrix.report import Report, Row
    from hipbuild.pipeline.report import Artifact, Planned


def summary_of(report: "Report", elsewhere: list[str]) -> list[str]:
    """`elsewhere` are the flags that name the wheelhouse."""
    built = (line for artifact in report.artifacts for line in _summary(artifact, elsewhere))
    return [*built, *(line for planned in report.planned for line in _preview(planned))]


def table_of(report: "Report") -> list[str]:
    rows = [
        (
            row.recipe,
            ", ".join(row.targets),
            _choices(row),
            row.state,
            row.path.name if row.path else "",
        )
        for row in report.rows
    ]
    return headed_table(("recipe", "targets", "with", "result", "file"), rows) if rows else []


def _choices(row: "Row") -> str:
    named = {"ref": row.ref, "rocm": row.rocm, "python": row.python, "image": row.image}
    given = {name: shown(value) for name, value in named.items() if value} | row.options
    return " ".join(f"{name}={value}" for name, value in given.items())


def _summary(artifact: "Artifact", elsewhere: list[str]) -> list[str]:
    state = "already built" if artifact.cached else "built"
    rows = [
        ("file", Verbatim(f"{shown(artifact.path)} ({size_text(artifact.size)})")),
        ("sha256", artifact.sha256),
        *check_rows(artifact.checks),
        *(
            ("install", Verbatim(shlex.join(words)))
            for words in _ways_to_install(artifact, elsewhere)
        ),
    ]
    return [f"{artifact.recipe} for {', '.join(artifact.targets)}: {state}", *table(rows, "  ")]


def _ways_to_install(artifact: "Artifact", elsewhere: list[str]) -> list[list[str]]:
    if artifact.path.suffix != ".whl":
        return [["hipbuild", "install", shown(artifact.path), "--prefix", "DIR"]]
    pin = f"{artifact.name}=={artifact.version}"
    with_uv = ["hipbuild", "use", artifact.name, "--arch", ",".join(artifact.targets)]
    with_pip = [["pip", "install", "--extra-index-url", url_of(i), pin] for i in artifact.indexes]
    return [[*with_uv, *elsewhere], with_pip[0]] if with_pip else []


def _preview(planned: "Planned") -> list[str]:
    state = "already built" if planned.published else "would build"
    rows = [
        ("file", planned.published and shown(planned.published)),
        ("source", planned.source),
        ("patches", ", ".join(planned.patches)),
        ("toolchain", planned.toolchain),
        ("download", planned.download_size and f"{size_text(planned.download_size)} of toolchain"),
        ("python", planned.python),
    ]
    filled = [(name, str(value)) for name, value in rows if value]
    return [f"{planned.recipe} for {', '.join(planned.targets)}: {state}", *table(filled, "  ")]
