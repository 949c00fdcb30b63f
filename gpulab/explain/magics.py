"""`%gpulab` and `%%gpulab`: `watch` or `explain` for a line or a cell."""

import ast
import inspect
import re
from contextlib import suppress
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from IPython.display import display

from gpulab.errors import GpulabError, InputError
from gpulab.explain.diagnosis import Diagnosis
from gpulab.explain.explain import explain
from gpulab.explain.flags import with_flags
from gpulab.explain.watch import watch
from gpulab.timing.options import Options

_SWITCH = re.compile(r"\s*--(?P<name>repeat|no-restore|no-check)(?!\S)")
_OPTION = re.compile(r"""\s*--(?P<name>[\w-]+)(?:[=\s]+(?:(["'])(?P<quoted>.*?)\2|(?P<bare>\S+)))?""")
_CODE, _WORDS = ("cpu", "setup"), ("device", "cache", "name")
_EXPRESSIONS = ("nbytes", "flops", "budget", "tolerance", "restore")
_ONCE = ("device", "name", "flops", "nbytes")


class Snippet:
    """Source text as a callable. It runs in the notebook's namespace and returns its last expression."""

    __globals__: dict[str, Any] = {}  # noqa: RUF012 (marks the class as a kind of function)

    def __init__(self, shell: Any, source: str) -> None:
        source = shell.transform_cell(source)
        file = shell.compile.cache(source)  # So that tracebacks and findings can quote its lines.
        tree = ast.parse(source, file)
        self.__globals__ = shell.user_ns
        # This tells `explain` which names it uses.
        self.__code__ = compile(tree, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if self.__code__.co_flags & inspect.CO_COROUTINE:
            raise UsageError("The magic cannot await. Put the code under `with gpulab.watch() as w:` instead.")
        last = tree.body[-1] if tree.body else None
        if isinstance(last, ast.Expr):
            tree.body.pop()
        value = last.value if isinstance(last, ast.Expr) else ast.Constant(None, lineno=1, col_offset=0)
        self._body, self._value = compile(tree, file, "exec"), compile(ast.Expression(value), file, "eval")

    def __call__(self) -> object:
        exec(self._body, self.__globals__)
        return eval(self._value, self.__globals__)


def register(shell: Any) -> None:
    def gpulab(line: str, cell: str | None = None) -> Diagnosis:
        """Say why a statement or a cell is slow. It runs once, and a loop in it is judged by its steady step.

        %gpulab [OPTIONS] STATEMENT, or %%gpulab [OPTIONS] above a cell. Quote a value that has spaces.

        --repeat runs it many times, as `gpulab.explain` does, and puts back the arrays that it changes. So does --cpu
        CODE. --setup CODE, --nbytes, --flops, --device and --name work either way. --budget, --cache, --tolerance,
        --no-restore and --no-check apply to repeated runs.
        """
        options, rest = _parse(shell, line)
        if cell is not None and rest:
            raise UsageError(f"%%gpulab takes only options on its first line. Move {rest!r} into the cell.")
        if not (source := rest if cell is None else cell).strip():
            raise UsageError("There is no code to explain. Write `%gpulab f(x)`, or `%%gpulab` above a cell.")
        options.setdefault("name", "The line" if cell is None else "The cell")
        try:
            repeats = options.pop("repeat", False) or "cpu" in options
            code, shows = Snippet(shell, source), cell is not None and not cell.rstrip().endswith(";")
            diagnosis = explain(code, **options) if repeats else _watch(code, shows, **options)
        except InputError as error:
            raise UsageError(with_flags(str(error))) from None
        diagnosis.write_options_as_flags()
        return diagnosis

    shell.register_magic_function(no_var_expand(gpulab), "line_cell")


def _watch(code: Snippet, shows: bool, *, setup: Snippet | None = None, **options: Any) -> Diagnosis:
    """With `shows`, the code's value is displayed, as it would be without the magic."""
    watching = watch(**{name: options.pop(name) for name in _ONCE if name in options})
    if setup:
        setup()
    try:
        with watching:
            value = code()
    except BaseException:  # Ctrl-C is the usual end of a long loop.
        with suppress(GpulabError):
            watching.diagnosis.write_options_as_flags()
            display(watching.diagnosis)
        raise
    if shows and value is not None:
        display(value)
    diagnosis = watching.diagnosis
    diagnosis.notes += [f"--{name} has no effect without --repeat." for name in options]
    diagnosis._again = code, Options("auto", setup, "warm", None, None, None, "wall", 1, {})
    return diagnosis


def _parse(shell: Any, line: str) -> tuple[dict[str, Any], str]:
    """The leading options of a line, and the rest of it."""
    options: dict[str, Any] = {}
    while found := _SWITCH.match(line) or _OPTION.match(line):
        if found.re is _SWITCH:
            options[found["name"].removeprefix("no-")], line = found["name"] == "repeat", line[found.end() :]
            continue
        name, text, line = found["name"], found["quoted"] or found["bare"], line[found.end() :]
        if name not in (known := (*_CODE, *_EXPRESSIONS, *_WORDS)):
            raise UsageError(f"There is no option --{name}. Use --repeat, {', '.join(f'--{each}' for each in known)}.")
        if not text:
            raise UsageError(f"--{name} needs a value.")
        options[name] = Snippet(shell, text) if name in _CODE else shell.ev(text) if name in _EXPRESSIONS else text
    return options, line.strip()
