"""Users' scripts and copied notebooks rely on every line of public_surface.txt.

After adding to the surface, rewrite that file with `python -m tests.test_public_surface`. No line may be lost.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

import typer

import gpulab
from gpulab.batch.notebooks import find_notebooks
from gpulab.batch.parameters import read_parameters
from gpulab.cli import app
from gpulab.explain.finding import Finding
from gpulab.explain.trials import Trials
from gpulab.explain.versus_cpu import VersusCpu
from gpulab.resources import data_path

PINNED = Path(__file__).with_name("public_surface.txt")
HELPERS = {
    "gpulab.cuda.nvml": ["memory_used"],
    "gpulab.inputs.corpus": ["read_corpus"],
    "gpulab.inputs.functions": ["FunctionLoader"],
    "gpulab.inputs.points": ["read_points"],
    "gpulab.inputs.shapes": ["read_shapes", "random_shapes"],
    "gpulab.kernels.gemm.planning": ["precompile", "paths"],
    "gpulab.kernels.word2vec.train": ["make_trainer"],
    "gpulab.peers.alexnet": ["layer_inputs", "runs_on", "versions", "Trainer"],
    "gpulab.peers.cublas": ["algorithms", "version"],
    "gpulab.peers.faiss_cpu": ["contenders"],
    "gpulab.peers.flash": ["contenders", "warm_up"],
    "gpulab.peers.gemm_reference": ["random_matrices", "as_tensor", "as_graph", "error_of", "worst_row_error"],
    "gpulab.peers.gensim_word2vec": ["corpus_file", "scores"],
    "gpulab.peers.minibatch": ["compiled_step"],
    "gpulab.peers.optional": ["gpu_library"],
    "gpulab.peers.threaded": ["sum", "sort", "longest_collatz"],
    "gpulab.peers.timers": ["other_timers"],
    "gpulab.resources": ["data_path"],
    "gpulab.results.compare.compare": ["compare_records"],
    "gpulab.results.environment": ["environment"],
    "gpulab.results.records": ["find_records", "load_record", "recorded", "Record"],
    "gpulab.results.style": ["figure", "colour", "describe"],
    "gpulab.timing.ceilings": ["ceilings", "ceiling"],
    "gpulab.timing.phases": ["phase"],
    "gpulab.timing.units": ["format_seconds", "format_ratio", "format_share", "format_bytes", "format_rate"],
}
INTERNAL = {"Timing.counted", "Diagnosis.observation", "Diagnosis.split", "Effect.estimate", "Effect.reversed()"}
INTERNAL |= {"Pair.before", "Pair.after", "Pair.estimate", "Tuning.outcomes", "Tuning.warnings"}


def signature(function):
    """Without its annotations."""
    found = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in found.parameters.values() if each.name != "self"]
    return str(inspect.Signature(bare))


def described(name, thing):
    """A function's line, or those of a module, a class or an object, with their public members."""
    if inspect.isroutine(thing):
        yield name + signature(thing)
    elif inspect.ismodule(thing):
        for member in sorted(thing.__all__):
            yield from described(f"{name}.{member}", getattr(thing, member))
    elif inspect.isclass(thing) and issubclass(thing, Exception):
        yield name
    else:
        if inspect.isclass(thing):
            yield name + signature(thing)
        for member in (member for member in dir(thing) if not member.startswith("_")):
            found = inspect.getattr_static(thing, member)
            if not inspect.isfunction(found):
                yield f"{name}.{member}"
            elif found.__module__.startswith("gpulab"):  # An inherited method is its own library's to change.
                yield f"{name}.{member}{signature(found)}"


def results():
    options = {"device": "cpu", "budget": 1e-3}
    contenders = {"a": lambda: 1, "b": lambda: 1}
    with gpulab.phases(device="cpu") as phases:
        timing = gpulab.measure(lambda: 1, **options)
    comparison = gpulab.compare(data_path("maxwell_pascal.csv"), factors="gpu,cuda,cudnn")
    return [
        gpulab.devices()[-1],
        timing,
        gpulab.race(contenders, **options),
        gpulab.sweep(lambda size: contenders, [1, 2], **options),
        gpulab.tune(lambda n: lambda: 1, {"n": [1, 2]}, **options),
        gpulab.explain(lambda: 1, **options),
        Trials({"as written": timing}),
        phases,
        gpulab.record(timing, verdict="Yes."),
        comparison,
        comparison.effects[0],
        comparison.effects[0].pairs[0],
        comparison.gaps[0],
    ]


def surface():
    yield from described("gpulab", gpulab)
    for module, names in HELPERS.items():
        for name in names:
            yield from described(f"{module}.{name}", getattr(import_module(module), name))
    for result in results():
        yield from (line for line in described(type(result).__name__, result) if line not in INTERNAL)
    for kind in (Finding, VersusCpu):
        yield from (f"{kind.__name__}.{name}" for name in kind.__annotations__)
    for name, command in typer.main.get_command(app).commands.items():
        yield f"$ gpulab {name}"
        for each in command.params:
            default = "" if each.default in (None, "") else f" = {each.default}"
            yield f"$ gpulab {name} {'/'.join(each.opts + each.secondary_opts)}{default}"
    for notebook in find_notebooks([]):
        yield from (f"{notebook.name}.ipynb: {p.name} = {p.default!r}" for p in read_parameters(notebook).values())


def test_the_public_surface_is_the_pinned_one():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_the_notebooks_import_documented_names_only():
    lines = "\n".join(cell for notebook in find_notebooks([]) for cell in notebook.code)
    imports = re.findall(r"from (gpulab[\w.]*) import \(?([\w, ]+|(?<=\()[^)]+)", lines)
    used = {f"{module}.{name}" for module, names in imports for name in re.findall(r"\w+", names)}
    used |= set(re.findall(r"(?<!from )\b(gpulab\.\w+)\(", lines))
    pinned, manual = PINNED.read_text(), (Path(__file__).parents[1] / "docs" / "api.md").read_text()
    assert len(used) > 30
    assert [name for name in used if not re.search(rf"^{name}\b", pinned, re.MULTILINE)] == []
    assert [name for name in used if name.rpartition(".")[2] not in manual] == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
