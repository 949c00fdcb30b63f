"""nvcc, or else NVRTC, behind an on-disk cache. Needs no GPU."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from gpulab.cuda import libraries, nvcc, nvrtc
from gpulab.errors import CompileError
from gpulab.files import user_path, write_atomically

INCLUDE = Path(__file__).parent / "include"
LINE_INFO = b"// Built with -lineinfo.\n"
"""A source that starts with this is. The cache's key then covers the flag."""
_FLAGS = ("-std=c++17",)
_failures: list[dict[Path, str]] = []


def cache_folder() -> Path:
    """GPULAB_CACHE, else `gpulab` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpulab"
    return user_path(os.environ.get("GPULAB_CACHE") or default).absolute()


def cache_entry(source: Path, architecture: str, defines: Mapping[str, int]) -> Path:
    """Where a build is cached.

    The name covers the source, each header that it reaches and the flags. It leaves out the compiler and every
    path, so that a filled cache can be copied to a machine without one.
    """
    digest = hashlib.sha256(repr((_FLAGS, sorted(defines.items()))).encode())
    files = [source]
    for file in files:
        text = file.read_bytes()
        digest.update(text)
        for name in re.findall(rb'^\s*#\s*include\s*"(.+?)"', text, re.MULTILINE):
            places = (folder / name.decode() for folder in (file.parent, INCLUDE))
            header = next((place.resolve() for place in places if place.exists()), None)
            if header and header not in files:
                files.append(header)
    kind = "ptx" if architecture.startswith("compute_") else "cubin"
    return cache_folder() / "kernels" / f"{source.stem}-{architecture}-{digest.hexdigest()[:24]}.{kind}"


def build(source: Path, architecture: str, defines: Mapping[str, int]) -> bytes:
    """The cubin (for sm_*) or PTX (for compute_*) of a .cu file, with each of `defines` set as a macro."""
    if source.suffix == ".ptx":
        return source.read_bytes()
    entry = cache_entry(source, architecture, defines)
    for known in _failures:
        if entry in known:
            raise CompileError(known[entry])
    try:
        return store(entry, lambda: _compile(source, architecture, defines)).read_bytes()
    except CompileError as error:
        for known in _failures:
            known[entry] = str(error)
        raise


def report(source: Path, architecture: str) -> str:
    """What ptxas says of each kernel's registers and memory. It takes a build of its own."""
    entry = cache_entry(source, architecture, {}).with_suffix(".txt")
    return store(entry, lambda: _compile(source, architecture, {}, "report")).read_text("utf-8", "replace")


@contextmanager
def remembering_failures() -> Iterator[None]:
    """Within it, on any thread, what has failed to compile is not compiled again."""
    _failures.append({})
    try:
        yield
    finally:
        _failures.pop()


def store_text(name: str, text: str) -> Path:
    """A file that holds a kernel's text, for profilers to show. Errors call it `name`."""
    content = text.encode()
    return store(Path("texts", hashlib.sha256(content).hexdigest()[:24], f"{name}.cu"), lambda: content)


def store(name: Path, make: Callable[[], bytes]) -> Path:
    """The path of a file in the cache, which is made first if it is missing."""
    entry = cache_folder() / name
    try:
        if not entry.exists():
            write_atomically(entry, make())  # So processes that race here never read half of a file.
    except OSError as error:
        raise CompileError(f"The compile cache cannot be used ({error}). Point GPULAB_CACHE elsewhere.") from None
    return entry


def available() -> bool:
    return any(_compilers())


def discard(source: Path, architecture: str, defines: Mapping[str, int]) -> bool:
    """Remove a build from the cache, unless it could not be made again. Says whether it did."""
    if not available():
        return False
    try:
        cache_entry(source, architecture, defines).unlink(missing_ok=True)
    except OSError:
        return False
    return True


def options(defines: Mapping[str, int]) -> list[str]:
    """Those that both compilers take."""
    return [*_FLAGS, f"-I{INCLUDE}", *(f"-D{name}={int(value)}" for name, value in defines.items())]


def _compilers() -> Iterator[ModuleType]:
    if nvcc.find():
        yield nvcc
    if nvrtc.library():
        yield nvrtc


def _compile(source: Path, architecture: str, defines: Mapping[str, int], job: str = "compile_file") -> bytes:
    """By the first compiler that can. An nvcc on PATH may be too old for the card, or lack its g++.

    NVRTC starts sooner, but never goes first: its headers differ, so that `pow(x, 2)` of a float has another type.
    """
    failures, flags = [], options(defines) + ["-lineinfo"] * source.read_bytes().startswith(LINE_INFO)
    for compiler in _compilers():
        try:
            return bytes(getattr(compiler, job)(source, architecture, flags))
        except CompileError as error:
            failures.append(error)
    if failures:
        texts = re.escape(str(cache_folder() / "texts"))
        raise CompileError(re.sub(rf"{texts}/\w+/(\w+)\.cu", r"\1", str(failures[0])))
    raise CompileError(
        "Neither nvcc nor NVRTC was found in a version that suits the driver, and this kernel is not in the compile "
        f"cache. Run `pip install {libraries.wheel_of('nvrtc')}`, or install the CUDA toolkit (environment.yml has it)."
    )
