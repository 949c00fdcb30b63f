"""A race of commands as a record, with its picture."""

import os
import textwrap
from itertools import count
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from gpulab.batch.commands.result import CommandRace
from gpulab.cuda.devices import resolve
from gpulab.errors import InputError
from gpulab.results.environment import environment
from gpulab.results.records import RACE, Picture, Record, save_record
from gpulab.results.style import figure, png
from gpulab.timing.units import format_seconds


def check_writable(out: Path) -> None:
    """Asked before the race, so that hours of runs do not end with nowhere to go."""
    nearest = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write the record under {nearest}. Choose another folder with --out.")


def save_race(race: CommandRace, out: Path, parameters: dict[str, object]) -> Path:
    """Add the race to a run folder, beside any earlier ones, and return its file."""
    device = resolve(max(timing.device for timing in race.timings.values()))  # "cuda:N" if any command used a GPU
    figures = [
        f"{name}: wall time {format_seconds(race.timings[name].seconds)}, "
        + ", ".join(f"{title} {figure}" for title, figure in race.usage(name).items())
        + "."
        for name in race.ranking
    ]
    record = Record(
        study=RACE,
        title="Which command is fastest?",
        parameters=parameters,
        # The libraries that gpulab has loaded say nothing about other programs.
        environment=environment(device) | {"libraries": {}},
        verdict="\n".join([race.verdict, *figures, *race.all_notes()]),
        figure=Picture(png(_picture(race)), f"Each command's wall time, by run and as a median. {race.verdict}"),
        timings=list(race.timings.values()),
    )
    folder = out / str(device).replace(":", "-")
    path = next(path for number in count(1) if not (path := folder / f"race-{number}.json").exists())
    save_record(record, path)
    return path


def _picture(race: CommandRace) -> Figure:
    fig, (medians, runs) = figure(1, 2)
    for row, timing in enumerate(race.timings.values()):
        # By position: two Python commands are different contenders, and need different colours.
        colour = f"C{row}"
        runs.plot(range(1, race.runs + 1), timing.samples.wall, "o-", color=colour, linewidth=0.8, markersize=3)
        medians.barh(row, timing.seconds, height=0.6, color=colour)
        if race.runs > 1:
            medians.plot(timing.interval, [row, row], "|-", color="black")
    labels = [textwrap.fill(name, 30, max_lines=3, placeholder="…") for name in race.timings]
    medians.set_yticks(range(len(labels)), labels, parse_math=False)
    medians.invert_yaxis()
    medians.set(title="Median, with its 99% interval", xlabel="wall time")
    runs.set(title="Every run", xlabel="round", ylabel="wall time", ylim=(0, None))
    runs.xaxis.set_major_locator(MaxNLocator(integer=True))
    medians.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    for axis in (medians.xaxis, runs.yaxis):
        axis.set_major_formatter(EngFormatter("s"))
    return fig
