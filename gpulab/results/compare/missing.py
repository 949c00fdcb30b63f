"""What the baseline measured and a later run did not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from gpulab.results.compare.effects import Effect
from gpulab.results.compare.experiment import Experiment, spell
from gpulab.results.compare.observations import Reading, Workload


def find_missing(experiment: Experiment, effects: Sequence[Effect], paths: Sequence[str]) -> list[str]:
    """Later paths are held against earlier ones. Within a single path, later settings are."""
    several = len(paths) > 1
    settings = sorted({r.setting for r in (*experiment.readings, *experiment.blank)}, key=experiment.rank)
    order = {setting: stage for stage, setting in enumerate(settings)}
    stages = paths if several else [spell(dict(zip(experiment.levels, each, strict=True))) for each in settings]

    def stage_of(reading: Reading) -> int:
        return reading.source if several else order[reading.setting]

    present: dict[Workload, set[int]] = defaultdict(set)
    for reading in experiment.readings:
        present[reading.workload].add(stage_of(reading))
    blank = {(reading.workload, stage_of(reading)): reading for reading in experiment.blank}
    missing, lost = [], set()
    for workload, found in present.items():
        for stage in (stage for stage in range(min(found) + 1, len(stages)) if stage not in found):
            lost.add(workload)
            if row := blank.get((workload, stage)):
                levels = dict(zip(experiment.levels, row.setting, strict=True))
                missing.append(f"{spell(levels | dict(workload))} has no value.")
            else:
                missing.append(f"{experiment.name(workload)} is missing from {stages[stage]}.")
    missing += _partly_lost(experiment, stages, stage_of)
    return missing + (list(_unmatched(experiment, effects, paths, lost)) if several else [])


def _partly_lost(experiment: Experiment, stages: Sequence[str], stage_of: Callable[[Reading], int]) -> Iterator[str]:
    """Workloads that still have a value, but failed in more repeats than at first, or are not in every process."""
    blanks = Counter((reading.workload, stage_of(reading)) for reading in experiment.blank)
    batches: dict[int, set[Hashable]] = defaultdict(set)
    found: dict[Workload, dict[int, set[Hashable]]] = defaultdict(lambda: defaultdict(set))
    for reading in experiment.readings:
        batches[stage_of(reading)].add(reading.batch)
        found[reading.workload][stage_of(reading)].add(reading.batch)
    for workload, within in found.items():
        first, *later = sorted(within)
        for stage in later:
            count, total = len(within[stage]), len(batches[stage])
            if (failed := blanks[workload, stage]) > blanks[workload, first]:
                yield f"{experiment.name(workload)} has no value in {failed} of its repeats in {stages[stage]}."
            elif within[first] == batches[first] and count < min(total, len(within[first])):
                yield f"{experiment.name(workload)} is in only {count} of the {total} processes of {stages[stage]}."


def _unmatched(
    experiment: Experiment, effects: Sequence[Effect], paths: Sequence[str], lost: set[Workload]
) -> Iterator[str]:
    """A workload may be in every path, yet not on each device of the baseline, or in no setting that compares."""
    across = [pair for effect in effects for pair in effect.pairs if pair.before.source != pair.after.source]
    matched = {id(side) for pair in across for side in (pair.before, pair.after)}
    reached = {(tuple(pair.workload.items()), side.source) for pair in across for side in (pair.before, pair.after)}
    for setting, run in experiment.runs.items():
        for workload, observation in run.items():
            if observation.source or workload in lost:
                continue
            unreached = [path for source, path in enumerate(paths) if source and (workload, source) not in reached]
            if unreached or id(observation) not in matched:
                levels = spell(experiment.named(setting, experiment.groups))
                yield (
                    f"{experiment.name(workload)} has no match in {', '.join(unreached or paths[1:])} for its run with "
                    f"{levels}. One factor must differ, and only one."
                )
