"""A record without secrets and without the home folder."""

from dataclasses import replace
from functools import cache

from gpulab.inputs.secrets import Redactor
from gpulab.results.records import Picture, Record
from gpulab.timing.timing import Timing


def redacted(record: Record, redactor: Redactor | None = None) -> Record:
    """By default the secrets are those that the record itself shows."""
    hide = redactor or Redactor(record.parameters, [timing.contender for timing in record.timings])
    text = cache(hide.text)

    def timing(each: Timing) -> Timing:
        return replace(
            each,
            contender=text(each.contender),
            workload=hide.value(each.workload, is_data=True),
            notes=tuple(map(text, each.notes)),
            kernels=tuple(map(text, each.kernels)),
        )

    return replace(
        record,
        title=text(record.title),
        parameters=hide.value(record.parameters),
        environment=hide.value(record.environment),
        verdict=text(record.verdict),
        figure=record.figure and Picture(record.figure.png, text(record.figure.alt)),
        tables=hide.value(record.tables, is_data=True),
        timings=list(map(timing, record.timings)),
        repeats=[list(map(timing, timings)) for timings in record.repeats],
    )
