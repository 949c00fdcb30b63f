"""`gpulab explain`. It imports what it needs when it runs, so that `gpulab --help` is quick."""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from gpulab.batch.terminal import FAILED, INTERRUPTED, show
from gpulab.errors import InputError
from gpulab.files import user_path, write_atomically
from gpulab.inputs.functions import FunctionLoader, no_arguments, output_to_stderr, users_traceback

if TYPE_CHECKING:
    from gpulab.explain.diagnosis import Diagnosis

_TARGETS = (
    "Give FILE.py:FUNCTION, a saved TRACE.json, or a command after --, as in `gpulab explain -- python train.py`."
)
_FUNCTION = "FILE.py:FUNCTION"


class ExplainCommand(TyperCommand):
    """What follows -- is the user's command, whatever it looks like."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[cut + 1 :]
        return super().parse_args(ctx, args[:cut])


def explain(
    context: typer.Context,
    targets: Annotated[list[str] | None, typer.Argument(metavar=f"{_FUNCTION} | TRACE.json | -- COMMAND...")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the diagnosis as one page.")] = None,
    trace: Annotated[Path | None, typer.Option(metavar="FILE.json", help="Save a trace that Perfetto opens.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the diagnosis as JSON.")] = False,
    try_fixes: Annotated[bool, typer.Option("--try-fixes", help="Race the fixes that need no edit.")] = False,
    cpu: Annotated[str | None, typer.Option(metavar=_FUNCTION, help="The same job on the CPU.")] = None,
    setup: Annotated[str | None, typer.Option(metavar=_FUNCTION, help="Runs before each call.")] = None,
    restore: Annotated[bool | None, typer.Option(help="Put back what a call changes. Default: yes.")] = None,
    device: Annotated[str | None, typer.Option(metavar="cpu|cuda:N", help="Default: the GPU that it uses.")] = None,
    nbytes: Annotated[float | None, typer.Option(metavar="N", help="The bytes that one call has to move.")] = None,
    flops: Annotated[float | None, typer.Option(metavar="N", help="The operations that one call does.")] = None,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="For timing. Default: 0.5.")] = None,
    cache: Annotated[str | None, typer.Option(metavar="warm|cold", help="Before each call. Default: warm.")] = None,
    check: Annotated[bool | None, typer.Option(help="Compare the result with that of --cpu. Default: yes.")] = None,
    tolerance: Annotated[float | None, typer.Option(metavar="ERROR", help="For that comparison.")] = None,
) -> None:
    """Say why a function, a command or a saved trace is slow, and how to fix it.

    A function is called many times, and the options from --try-fixes on apply to it alone.
    A command runs once, unchanged.
    """
    from gpulab.explain.flags import with_flags
    from gpulab.explain.runs import explain_command, explain_trace

    given = {"cpu": cpu, "setup": setup, "restore": restore, "device": device, "nbytes": nbytes, "flops": flops}
    given |= {"budget": budget, "cache": cache, "check": check, "tolerance": tolerance}
    options = {name: value for name, value in given.items() if value is not None}
    command, target = context.meta["command"], _only_target(targets or [], context.meta["command"])
    is_function = not command and _names_function(target)
    if (options or try_fixes) and not is_function:
        raise InputError(
            f"--{next(iter(options), 'try-fixes')} applies only to {_FUNCTION}, which is called many times. Drop it."
        )
    functions = [each.rpartition(":")[0] for each in (target, cpu, setup) if each]
    named = [target, *functions, *command, *(word.partition("=")[2] for word in command)]
    _check_writable([user_path(path) for path in (html, trace) if path], named)
    if is_function:
        try:
            result = _explain_function(target, options, try_fixes)
        except InputError as error:
            raise InputError(with_flags(str(error))) from None
    elif command:
        with output_to_stderr() if as_json else nullcontext():
            result = explain_command(command, must_trace=trace is not None)
    else:
        result = explain_trace(target)
    result.write_options_as_flags()
    show(result, as_json)
    if html:
        _write_page(result, user_path(html))
    if trace:
        result.save_trace(trace)
    if command and result.course and result.course.status:
        raise typer.Exit(INTERRUPTED if result.course.status == -signal.SIGINT else FAILED)


def _only_target(targets: Sequence[str], command: Sequence[str]) -> str:
    if len(targets) + bool(command) != 1:
        raise InputError(f"There is {'more than one thing' if targets else 'nothing'} to explain. {_TARGETS}")
    return targets[0] if targets else ""


def _names_function(target: str) -> bool:
    if target.endswith(".py"):
        raise InputError(
            f"{target} is a script. Write `gpulab explain -- python {target}` to run it once, or name a function of "
            f"it as {_FUNCTION}."
        )
    if user_path(target).exists() or target.lower().endswith((".json", ".gz")):
        return False
    if ":" not in target:
        raise InputError(f"There is no file {target}. Write {_TARGETS.removeprefix('Give ')}")
    return True


def _check_writable(outputs: Sequence[Path], named: Sequence[str]) -> None:
    """Before the work, which may take hours. `named` are the other words that could be a file's name."""
    taken = {os.path.realpath(user_path(word)) for word in named}
    for path in outputs:
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
        if (real := os.path.realpath(path)) in taken:
            raise InputError(f"Writing {path} would destroy a file that is named twice here. Name another file.")
        taken.add(real)


def _explain_function(target: str, options: dict[str, Any], try_fixes: bool) -> "Diagnosis":
    from gpulab.explain.explain import explain

    load = FunctionLoader()
    try:
        # What the function prints must not end up in the result.
        with output_to_stderr(), no_arguments(target.rpartition(":")[0]):
            work = load(target)
            options |= {name: load(options[name]) for name in ("cpu", "setup") if name in options}
            diagnosis = explain(work, **options)
            diagnosis._trials = diagnosis.try_fixes(budget=options.get("budget")) if try_fixes else None
            return diagnosis
    except (Exception, SystemExit) as error:
        if not (theirs := users_traceback(error)):
            raise
        print(f"Your code raised an exception.\n{theirs}", end="", file=sys.stderr)
        raise typer.Exit(FAILED) from None


def _write_page(result: "Diagnosis", path: Path) -> None:
    from jinja2 import Environment, FileSystemLoader

    templates = Environment(loader=FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True)
    page = templates.get_template("diagnosis.html.j2")
    write_atomically(path, page.render(name=result.observation.name, diagnosis=result._repr_html_()).lstrip())
