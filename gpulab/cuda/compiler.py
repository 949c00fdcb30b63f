"""nvcc behind an on-disk cache. Needs no GPU."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpulab.errors import CompileError
from gpulab.paths import user_path

INCLUDE = Path(__file__).parent / "include"
_FLAGS = ("-std=c++17", "-O3")


def cache_folder() -> Path:
    """GPULAB_CACHE, else `gpulab` in the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpulab"
    return user_path(os.environ.get("GPULAB_CACHE") or default)


def find_nvcc() -> str:
    """The nvcc of this Python environment, else the one on PATH, else the one in CUDA_HOME."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    found = shutil.which("nvcc", path=os.pathsep.join([f"{sys.prefix}/bin", *os.get_exec_path(), f"{toolkit}/bin"]))
    if found is None:
        raise CompileError(
            "nvcc was not found on PATH or in CUDA_HOME, and this kernel is not in the compile cache. Install the "
            "CUDA toolkit (environment.yml includes it), or point GPULAB_CACHE at a cache filled on another machine."
        )
    return found


def cache_entry(source: Path, architecture: str, defines: Mapping[str, int]) -> Path:
    """Where a build is cached.

    The name covers the source, each header that it reaches and the flags. It leaves out the compiler and every
    path, so that a filled cache can be copied to a machine without nvcc.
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
    try:
        if not entry.exists():
            entry.parent.mkdir(parents=True, exist_ok=True)
            # Processes that race here each rename a whole file into place, so a reader never sees half of one.
            with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
                draft = Path(scratch) / entry.name
                _run_nvcc(source, architecture, defines, draft)
                draft.replace(entry)
        return entry.read_bytes()
    except OSError as error:
        raise CompileError(f"The compile cache cannot be used ({error}). Point GPULAB_CACHE elsewhere.") from None


def discard(source: Path, architecture: str, defines: Mapping[str, int]) -> bool:
    """Remove a build from the cache, unless it could not be made again. Says whether it did."""
    try:
        find_nvcc()
        cache_entry(source, architecture, defines).unlink(missing_ok=True)
    except (CompileError, OSError):
        return False
    return True


def _run_nvcc(source: Path, architecture: str, defines: Mapping[str, int], output: Path) -> None:
    nvcc = find_nvcc()
    target = f"-gencode=arch={architecture.replace('sm_', 'compute_')},code={architecture}"
    macros = [f"-D{name}={int(value)}" for name, value in defines.items()]
    command = [nvcc, f"--{output.suffix[1:]}", target, *_FLAGS, *macros, f"-I{INCLUDE}", "-o", str(output), str(source)]
    # conda's nvcc finds its host compiler beside itself, also when the environment is not activated.
    path = os.pathsep.join([str(Path(nvcc).parent), *os.get_exec_path()])
    result = subprocess.run(
        [*command, "-Wno-deprecated-gpu-targets"], capture_output=True, text=True, env={**os.environ, "PATH": path}
    )
    if "Unsupported gpu architecture" in result.stderr:
        raise CompileError(
            f"{nvcc} cannot build for {architecture}. Cards before Turing need CUDA 12 (environment.yml has 12.9); "
            "for a card newer than this nvcc, upgrade the toolkit or set GPULAB_ARCH=compute_80."
        )
    if result.returncode:
        raise CompileError(
            f"nvcc could not compile {source.name} for {architecture}. Fix the first error below, or check that "
            f"this nvcc supports your g++.\n{(result.stderr + result.stdout).strip()}"
        )
