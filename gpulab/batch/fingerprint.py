"""What a job's result depends on, so that --resume keeps only the results that still stand."""

import glob
import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpulab import __version__
from gpulab.batch.jobs import Job
from gpulab.paths import user_path

MOST_FILES = 100_000
_HASHED_BYTES = 2**30  # Of the smallest files, in all. The others go by their size and time.
_SOURCES = (".py", ".ipy", ".sh", ".cu", ".cuh", ".c", ".cpp", ".h", ".hpp")
_PACKAGE = Path(__file__).resolve().parents[1]
# The last group marks a file that is opened for writing, and so is no input.
_STRING = re.compile(r"""(["'])((?:(?!\1).){1,300})\1(,\s*(?:mode=)?["'][wax]|\)\.(?:write_|touch|open\(["'][wax]))?""")
_IMPORT = re.compile(r"^\s*(?:from|import) (\w[\w.]*)", re.MULTILINE)  # For scripts that run in other processes.
_COMMAND = re.compile(r"^\s*[!%].*", re.MULTILINE)


class Fingerprint:
    """Made before a job runs: a file that a parameter names is then stamped as the job will find it."""

    def __init__(self, job: Job, out: Path) -> None:
        self._job, self._out, self._started = job, out.resolve(), time.time()
        self._folder = job.request.notebook.folder or Path.cwd()
        given = list(_strings(job.request.given))
        defaults = _strings({name: v for name, v in job.request.defaults.items() if name not in job.request.given})
        self._named = [*_matches(given, [Path.cwd(), self._folder]), *_matches(defaults, [self._folder])]
        self._before = self._stamps(self._named)
        # Such a path may exist on a Dask worker, where it cannot be checked.
        self._absolute = [Path(_file_part(text)) for text in given if re.fullmatch(r"(/[^/\0]{1,200}){2,}/?", text)]

    def encode(self, modules: Sequence[str]) -> str:
        """For a job that has ended, and has imported these files."""
        # Only nearby ones can have been edited meanwhile. Libraries generate modules elsewhere, in every process.
        near = (file for file in map(Path, modules) if self._folder in file.parents or Path.cwd() in file.parents)
        if any(file.is_file() and file.stat().st_mtime > self._started for file in near):
            return "{}"
        names = [self._name(file) for file in map(Path, modules) if file.is_file()]
        salt = os.urandom(16).hex()
        return json.dumps({"modules": names, "salt": salt, "digest": self._digest(names, salt)})

    def matches(self, encoded: str) -> bool:
        stored = json.loads(encoded)
        return bool(stored.get("digest")) and stored["digest"] == self._digest(stored["modules"], stored["salt"])

    def _name(self, file: Path) -> str:
        """It holds for a copy of the notebook's folder too, and does not name the user."""
        if file.is_relative_to(Path.home()) and not self._folder.is_relative_to(Path.home()):
            return str("~" / file.relative_to(Path.home()))
        return os.path.relpath(file, self._folder)

    def _digest(self, modules: Sequence[str], salt: str) -> str | None:
        request = self._job.request
        files = {Path(os.path.normpath(self._folder / user_path(module))) for module in modules}
        files |= self._mentioned(request.notebook.code, self._folder)
        # Sources name files in their turn, as a helper names its data and a kernel its headers.
        unread = [*files, *self._named]
        while unread:
            if (source := unread.pop()).suffix in _SOURCES and not source.is_relative_to(_PACKAGE):
                with suppress(OSError):
                    unread += self._mentioned([source.read_text(errors="replace")], source.parent) - files
                    files.update(unread)
        stamps = self._stamps(files) | self._before
        if len(stamps) >= MOST_FILES or not all(map(os.path.exists, self._absolute)):
            return None
        facts = [request.notebook.code, request.defaults | request.given, request.repeat, self._job.target.name]
        content = json.dumps([__version__, facts, sorted(stamps.items())], default=str).encode()
        # A parameter may be a password, so this is a hash that is made for those.
        return hashlib.scrypt(hashlib.sha256(content).digest(), salt=salt.encode(), n=2**14, r=8, p=1).hex()

    def _mentioned(self, code: Sequence[str], folder: Path) -> set[Path]:
        """A string may be a path only by chance, so of folders only those count that are not above the code."""
        texts = [match[2] for cell in code for match in _STRING.finditer(cell) if not match[3]]
        texts += [word for cell in code for line in _COMMAND.findall(cell) for word in line.split()]
        texts += [f"{name.replace('.', '/')}.py" for cell in code for name in _IMPORT.findall(cell)]
        # An f-string stands for every file that it could name.
        found = _matches({re.sub(r"\{.*?\}", "*", text) for text in texts}, list({folder, self._folder}))
        return {path for path in found if not folder.is_relative_to(path) and (path.is_file() or len(path.parts) > 2)}

    def _stamps(self, paths: Iterable[Path]) -> dict[str, str]:
        """By content where that is quick, so that a fresh checkout of the same files reruns nothing."""
        statuses, stamps, total = {}, {}, 0
        for file in islice((file for path in set(paths) for file in self._files(path)), 2 * MOST_FILES):
            with suppress(OSError):
                statuses[file] = file.stat()
        for file, status in sorted(statuses.items(), key=lambda item: (item[1].st_size, item[0])):
            stamp = f"{status.st_size} {status.st_mtime_ns}"
            if (total := total + status.st_size) <= _HASHED_BYTES and file.is_file():
                with suppress(OSError), file.open("rb") as content:
                    stamp = hashlib.file_digest(content, "sha256").hexdigest()
            stamps[os.path.relpath(file, self._folder)] = stamp
        return stamps

    def _files(self, path: Path) -> Iterator[Path]:
        if path.is_relative_to(self._out) and not self._folder.is_relative_to(self._out):
            return
        if path.is_file():
            yield path
        for folder, below, names in os.walk(path):
            below[:] = [n for n in below if not n.startswith((".", "__pycache__")) and Path(folder, n) != self._out]
            yield from (Path(folder, name) for name in names if not name.startswith("."))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _file_part(text: str) -> str:
    return re.sub(r"(?<=\.py):\w+$", "", text)


def _matches(texts: Iterable[str], folders: Sequence[Path]) -> Iterator[Path]:
    """What the texts name from these folders: as paths, as FILE.py:FUNCTION, or as patterns that end in a suffix."""
    for text in texts:
        if text.strip("/") and "\0" not in text and not text.startswith(("/proc/", "/sys/", "/dev/")):
            for folder in folders:
                path = user_path(_file_part(text))
                is_pattern = re.search(r"\*.*\.\w+$", text) and not text.startswith(("*/", "/*"))
                for name in glob.iglob(str(path), root_dir=folder, recursive=True) if is_pattern else [path]:  # noqa: PTH207
                    if os.path.exists(folder / name):  # noqa: PTH110 (Path.exists raises on a name that is too long)
                        yield Path(os.path.normpath(folder / name))
