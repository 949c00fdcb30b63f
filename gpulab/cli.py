"""The command line. Each command imports what it needs when it runs, so that `gpulab --help` is quick."""

import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand

from gpulab import __version__
from gpulab.errors import GpulabError

FAILED, REFUSED, INTERRUPTED = 1, 2, 130

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpulab {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """How fast is this on the GPU really, why, and how fast could it be?"""


class _RunCommand(TyperCommand):
    """typer has no annotation for an option that both repeats and takes two values."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        next(option for option in self.params if option.name == "parameter").nargs = 2


@app.command(cls=_RunCommand)
def run(
    studies: Annotated[
        list[str] | None, typer.Argument(metavar="[STUDY|FILE.ipynb]...", help="Default: every study.")
    ] = None,
    device: Annotated[
        list[str] | None,
        typer.Option(metavar="all|cpu|cuda:N", help="May repeat. Default: the first GPU, or else the CPU."),
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="quick|full", help="Default: quick.")] = None,
    parameter: Annotated[
        list[str] | None, typer.Option("-p", metavar="NAME VALUE", help="Set a notebook's parameter. May repeat.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder.")] = Path("reports"),
    timeout: Annotated[int, typer.Option(min=1, metavar="SECONDS", help="The limit for each notebook.")] = 1800,
    resume: Annotated[bool, typer.Option("--resume", help="Skip the jobs that the folder has results for.")] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster, by default on all of its devices.")
    ] = None,
) -> None:
    """Run notebooks once on each device, and write an HTML report."""
    from gpulab.batch import fleet, jobs, local, run
    from gpulab.batch.notebooks import find_notebooks

    settings = cast("list[tuple[str, str]]", parameter or [])
    requests = jobs.make_requests(find_notebooks(studies or []), settings, size=size, timeout=timeout)
    names = [name.strip().lower() for name in device or []]
    # A batch system's stop is treated as Ctrl-C is.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        runner: run.Runner
        if scheduler is None:
            targets, runner = local.local_targets(names or ["auto"]), local.run_here
        else:
            fleet.check_file_sizes(requests)
            cluster = stack.enter_context(closing(fleet.Fleet(scheduler)))
            targets, runner = cluster.targets(names or ["all"]), cluster.run
        try:
            failures = run.run(requests, targets, runner, out=out.expanduser(), resume=resume)
        except KeyboardInterrupt:
            print("Stopped. Finished jobs are kept: repeat the command with --resume for the rest.", file=sys.stderr)
            raise typer.Exit(INTERRUPTED) from None
    raise typer.Exit(FAILED if failures else 0)


@app.command()
def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Run folders.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. Default: the first DIR.")] = None,
) -> None:
    """Rebuild index.html from one or more run folders. Needs no GPU."""
    from gpulab.batch.entries import check_run_folder
    from gpulab.batch.index import write_index

    for folder in folders:
        check_run_folder(folder)
    write_index(folders, out or folders[0], announce=True)


@app.command()
def devices() -> None:
    """List the devices that studies can run on."""
    from gpulab.cuda.devices import cpu, gpus

    try:
        print(*map(repr, gpus()), sep="\n")
    except GpulabError as error:
        print(f"No GPU: {error}", file=sys.stderr)
    print(repr(cpu()))


@app.command()
def notebooks(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Copy the studies into a folder, to edit. Files that are there already are kept."""
    from gpulab.batch.notebooks import copy_studies

    for path, written in copy_studies(folder).items():
        print(f"Wrote {path}" if written else f"Kept your {path}")


def main() -> None:
    try:
        app(prog_name="gpulab")
    except GpulabError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(REFUSED)
    except OSError as error:
        if error.filename is None:
            raise
        print(f"Error: cannot use {error.filename}: {error.strerror}. Check the path.", file=sys.stderr)
        sys.exit(REFUSED)
