"""A diagnosis laid out for a terminal and for Jupyter."""

import re
import textwrap
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from gpulab.timing.display import Summary
from gpulab.timing.explain import timeline
from gpulab.timing.explain.finding import Finding
from gpulab.timing.explain.tallies import CopyTotal
from gpulab.timing.units import format_bytes, format_rate, format_seconds, format_share

if TYPE_CHECKING:
    from gpulab.timing.explain.diagnosis import Diagnosis

_TOP_KERNELS = 5
_COLUMNS = 100


def as_text(diagnosis: "Diagnosis") -> str:
    blocks = [_wrapped(diagnosis.verdict)]
    for number, each in enumerate(diagnosis.findings, 1):
        lines = [_wrapped(each.evidence, "   "), _wrapped(f"Fix: {each.fix}", "   ")]
        blocks.append("\n".join([f"{number}. {each.cause}: {_saving(each)}", *lines]))
    blocks += [table.text() for table in _tables(diagnosis)]
    if diagnosis.split:
        blocks.append(f"Timeline\n{timeline.as_text(diagnosis.split)}")
    notes = (textwrap.fill(note, _COLUMNS, initial_indent="  - ", subsequent_indent="    ") for note in diagnosis.notes)
    return "\n\n".join([*blocks, "\n".join(["Notes", *notes])])


def as_html(diagnosis: "Diagnosis") -> str:
    findings = "".join(
        f"<li><p><b><code>{each.cause}</code>: {_saving(each)}.</b> {_marked(each.evidence)}<br>"
        f"<b>Fix:</b> {_marked(each.fix)}</p></li>"
        for each in diagnosis.findings
    )
    picture = timeline.as_svg(diagnosis.split) if diagnosis.split else ""
    tables = "".join(table.html() for table in _tables(diagnosis))
    notes = "".join(f"<li>{_marked(note)}</li>" for note in diagnosis.notes)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(diagnosis.verdict)}</b></p><ol>{findings}</ol>'
        f'{picture}{tables}<ul style="font-size:90%">{notes}</ul></div>'
    )


def _saving(finding: Finding) -> str:
    if finding.cause == "no_gpu_work":
        return f"up to {format_seconds(finding.seconds)} per call"
    return f"about {format_seconds(finding.seconds)} {'once' if finding.cause == 'first_call' else 'per call'}"


def _tables(diagnosis: "Diagnosis") -> list[Summary]:
    shares = {part: seconds / diagnosis.wall for part, seconds in diagnosis.parts.items() if seconds}
    parts = [(part, format_seconds(diagnosis.parts[part]), format_share(share)) for part, share in shares.items()]
    kernels = [(each.name, _count(each.launches), format_seconds(each.seconds)) for each in diagnosis.kernels]
    tables = [
        Summary("Where the wall time goes", parts, bars=list(shares.values())),
        Summary("Top kernels", kernels[:_TOP_KERNELS], ["kernel", "launches", "time"]),
        Summary(
            "Copies", list(map(_copy_row, diagnosis.copies)), ["direction", "memory", "copies", "size", "time", "rate"]
        ),
    ]
    return [table for table in tables if table.rows]


def _copy_row(total: CopyTotal) -> Sequence[str]:
    rate = format_rate(total.rate, "B")
    if total.ceiling:
        rate += f" ({format_share(total.rate / total.ceiling)} of {format_rate(total.ceiling, 'B')})"
    size, time = format_bytes(total.nbytes), format_seconds(total.seconds)
    return total.direction, total.memory, _count(total.copies), size, time, rate


def _count(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 or number == int(number) else f"{number:.3g}"


def _wrapped(text: str, indent: str = "") -> str:
    # A piece of code stays on one line, where it can be copied or searched for.
    unbroken = re.sub(r"`[^`]+`", lambda code: code[0].replace(" ", "\0"), text)
    wrapper = textwrap.TextWrapper(_COLUMNS, indent, indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(unbroken).replace("\0", " ")


def _marked(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))
