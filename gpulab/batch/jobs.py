"""A job is one notebook on one device. Jobs and their outcomes hold no open resource, so they can cross a network."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpulab.batch.notebooks import Notebook
from gpulab.batch.parameters import SIZES, Parameter, read_parameters
from gpulab.errors import InputError
from gpulab.inputs.secrets import Redactor


@dataclass(frozen=True)
class Target:
    """A device that jobs run on."""

    folder: str  # Its subfolder of the run folder.
    name: str
    uuid: str | None  # None for a CPU.


@dataclass(frozen=True)
class Request:
    """A notebook with checked values for its parameters."""

    notebook: Notebook
    defaults: dict[str, Any]
    given: dict[str, Any]
    timeout: float
    repeat: int = 1
    home: str = field(default_factory=lambda: str(Path.home()))  # The user's, which a Dask worker's need not be.

    @property
    def parameters(self) -> dict[str, Any]:
        """Every parameter but the device, as a record holds it: without secrets and the home folder."""
        values = {name: value for name, value in (self.defaults | self.given).items() if name != "device"}
        return dict(self.redactor().value(values))

    def redactor(self) -> Redactor:
        return Redactor([self.defaults, self.given], code=self.notebook.code, home=self.home)

    @property
    def paths(self) -> dict[str, Path]:
        """The given values that name a file, or a folder if spelt with a slash, from the current folder."""
        texts = {name: value for name, value in self.given.items() if isinstance(value, str)}
        # os.path answers False for text that cannot be a path, where Path.is_file may raise.
        return {
            name: Path(text).absolute()
            for name, text in texts.items()
            if os.path.isfile(text) or ("/" in text and os.path.isdir(text))  # noqa: PTH112, PTH113
        }


@dataclass(frozen=True)
class Job:
    request: Request
    target: Target

    @property
    def study(self) -> str:
        return self.request.notebook.name

    def __str__(self) -> str:
        return f"{self.study} on {self.target.folder}"


@dataclass(frozen=True)
class Outcome:
    files: dict[str, bytes] = field(default_factory=dict)  # By suffix. Only a job that succeeded has ".json".
    error: str | None = None
    modules: tuple[str, ...] = ()  # The files of the user's own that the notebook imported.


def make_requests(
    notebooks: Sequence[Notebook],
    settings: Sequence[tuple[str, str]],
    *,
    size: str | None,
    timeout: float,
    repeat: int = 1,
) -> list[Request]:
    """Give each notebook the settings that it has a parameter for. A setting that none has is refused."""
    declared = [read_parameters(notebook) for notebook in notebooks]
    _check_names([name for name, _ in settings], declared)
    if size not in (None, *SIZES):
        raise InputError(f"--size cannot be {size!r}: it takes {' or '.join(SIZES)}.")
    requests = []
    for notebook, parameters in zip(notebooks, declared, strict=True):
        texts = {name: text for name, text in settings if name in parameters}
        if size and "size" in parameters and parameters["size"].choices == SIZES:
            texts.setdefault("size", size)
        try:
            given = {name: parameters[name].parse(text) for name, text in texts.items()}
            if "device" in parameters:
                parameters["device"].parse("cpu")  # Every job sets it, so it has to be settable.
        except InputError as error:
            raise InputError(Redactor(texts).text(f"{notebook.name}: {error}")) from None
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        requests.append(Request(notebook, defaults, given, timeout, repeat))
    return requests


def _check_names(names: Sequence[str], declared: Sequence[Mapping[str, Parameter]]) -> None:
    known = sorted({name for parameters in declared for name in parameters} - {"device"})
    for name in names:
        if name == "device":
            raise InputError("The device cannot be set with -p. Use --device.")
        if name not in known:
            fix = f"Choose from {', '.join(known)}" if known else "Assign it in a cell tagged 'parameters'"
            raise InputError(f"There is no parameter named {name!r}. {fix}.")
        if names.count(name) > 1:
            raise InputError(f"-p {name} is given twice. Make one run for each value.")
