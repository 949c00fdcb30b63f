"""A notebook's parameters, and the checks on values given for them.

papermill only warns about a misspelt name, passes "false" and "[1,2]" on as text, and overlooks a line with a second
"=". So the parameters cell is parsed here, and papermill gets values that are already checked and typed.
"""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

from gpulab.batch.notebooks import Notebook, tags
from gpulab.errors import InputError

SIZES = ("quick", "full")
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_KINDS = {kind.__name__: kind for kind in (bool, int, float, str, list, tuple, dict)}
_EXPECTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    tuple: "a list",
    dict: "a mapping",
}


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any  # A default that is computed is given as its source text.
    kind: type | None  # None where neither the default nor an annotation tells.
    choices: tuple[Any, ...] = ()
    dependants: tuple[str, ...] = ()  # Statements of the parameters cell that read this parameter.

    def parse(self, text: str) -> Any:
        """The value that a command line's text stands for."""
        if self.dependants:
            raise InputError(
                f"`{self.dependants[0]}` in the parameters cell would keep using the default of {self.name}. "
                "Move it to a later cell."
            )
        try:
            value = self._convert(text)
        except ValueError:
            expected = f"{_EXPECTED[self.kind or list]}, and its default is {self.default!r}"
            raise InputError(f"{self.name} cannot be {text!r}: it takes {expected}.") from None
        if self.choices and value not in self.choices:
            raise InputError(f"{self.name} cannot be {text!r}: it takes {' or '.join(map(str, self.choices))}.")
        return value

    def _convert(self, text: str) -> Any:
        if self.kind is str:
            return text
        if self.kind is int or self.kind is float:
            return self.kind(text)
        value = _TRUTH.get(text.lower()) if self.kind is bool else _literal(text)
        if self.kind and not _fits(value, self.default if type(self.default) is self.kind else self.kind()):
            raise ValueError(text)
        return value


def read_parameters(notebook: Notebook) -> dict[str, Parameter]:
    """The names that the cell tagged `parameters` assigns."""
    cells = [cell for cell in notebook.content.cells if "parameters" in tags(cell)]
    if len(cells) > 1:
        raise InputError(f"{notebook.name} has {len(cells)} cells tagged 'parameters'. Merge them into one.")
    try:
        statements = ast.parse(TransformerManager().transform_cell(cells[0].source)).body if cells else []
    except SyntaxError as error:
        raise InputError(f"Fix line {error.lineno} of {notebook.name}'s parameters cell: {error.msg}.") from error
    parameters = {}
    for statement in statements:
        for parameter in _assigned(statement):
            readers = [ast.unparse(other) for other in statements if _reads(other, parameter.name)]
            parameters[parameter.name] = replace(parameter, dependants=tuple(readers))
    return parameters


def _assigned(statement: ast.stmt) -> list[Parameter]:
    match statement:
        case ast.AnnAssign(target=ast.Name(id=name), annotation=annotation, value=ast.expr() as value):
            return [_annotated(_parameter(name, value), annotation)]
        case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
            pairs = list(zip(names, values, strict=False))
        case ast.Assign(targets=names, value=value):
            pairs = [(target, value) for target in names]
        case _:
            pairs = []
    return [_parameter(target.id, value) for target, value in pairs if isinstance(target, ast.Name)]


def _parameter(name: str, value: ast.expr) -> Parameter:
    try:
        default = ast.literal_eval(value)
    except ValueError:
        return Parameter(name, ast.unparse(value), _kind_of_arithmetic(value))
    choices = SIZES if name == "size" and default in SIZES else ()
    return Parameter(name, default, _KINDS.get(type(default).__name__), choices)


def _kind_of_arithmetic(value: ast.expr) -> type | None:
    """The type of a default such as `2**20`, found without running it."""
    nodes = list(ast.walk(value))
    kinds = {type(node.value) for node in nodes if isinstance(node, ast.Constant)}
    if not all(isinstance(node, ast.Constant | ast.BinOp | ast.operator) for node in nodes) or kinds - {int, float}:
        return None
    return float if float in kinds or any(isinstance(node, ast.Div) for node in nodes) else int


def _annotated(parameter: Parameter, annotation: ast.expr) -> Parameter:
    match annotation:
        case ast.Subscript(value=base, slice=ast.Tuple(elts=items)) if ast.unparse(base).endswith("Literal"):
            return replace(parameter, choices=tuple(item.value for item in items if isinstance(item, ast.Constant)))
        case ast.Subscript(value=inner) | ast.BinOp(left=inner, right=ast.Constant(value=None)):
            return _annotated(parameter, inner)
    return replace(parameter, kind=_KINDS.get(ast.unparse(annotation), parameter.kind))


def _reads(statement: ast.stmt, name: str) -> bool:
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return any(node.id == name and isinstance(node.ctx, ast.Load) for node in names)


def _literal(text: str) -> Any:
    """The JSON or Python value that the text spells, or else the text itself."""
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return json.loads(json.dumps(read(text)))
    return text


def _fits(value: Any, example: Any) -> bool:
    """Whether a value has the example's type, down to the items of a list."""
    if isinstance(example, list | tuple):
        return isinstance(value, list) and (not example or all(any(_fits(v, e) for e in example) for v in value))
    return type(value) is type(example) or (type(value), type(example)) == (int, float)
