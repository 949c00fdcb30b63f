"""One run of one command."""

import os
import re
import selectors
import shlex
import shutil
import signal
import subprocess
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpulab.errors import GpulabError, InputError

POLL_SECONDS = 0.02
LEAST_PEAK = 16 * 10**6
"""Bytes. A smaller peak cannot be told from that of the supervisor, which the command inherits."""

_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_KEPT = 2000
SHELL_OPTIONS = ["--norc", "-E", "-o", "pipefail", "-c"]
# This is `set -e`, except for a pipeline whose reader has left early, as `head` does: its writers get SIGPIPE, or 141.
# The trap signals the supervisor, since the status of a substitution such as $(...) or <(...) is lost.
_PRELUDE = (
    "trap 'for _s in ${PIPESTATUS[@]} $?; do ((_s == 0 || _s == 141)) || { kill -USR1 $PPID; exit $_s; }; done"
    "; _cut=1' ERR"
    "; trap '(($? != 141 || ! _cut)) || exit 0' EXIT"
)


class CommandError(GpulabError):
    """A raced command failed or timed out."""


@dataclass
class Output:
    """A stream of any length, in little memory: a checksum and both ends."""

    checksum: int = 0
    head: bytes = b""
    tail: bytes = b""

    def add(self, chunk: bytes) -> None:
        self.checksum = zlib.crc32(chunk, self.checksum)
        self.head += chunk[: _KEPT - len(self.head)]
        self.tail = (self.tail + chunk[-_KEPT:])[-_KEPT:]


@dataclass(frozen=True)
class Run:
    wall: float
    cpu: float
    peak_bytes: int
    leftovers: int  # processes that were still running when the command ended
    stdout: Output


def split(command: str, *, shell: bool) -> list[str]:
    """The words to execute. What cannot start is refused here, before any command has run."""
    try:
        words = command.split() if shell else shlex.split(command)
    except ValueError as error:
        raise InputError(f"Cannot split {command!r} into words: {error}. Check its quotes.") from None
    if not words:
        raise InputError('A command is empty. Give each in quotes: gpulab race "./old" "./new --fast".')
    if shell:
        if not (bash := shutil.which("bash") or shutil.which("/bin/bash")):
            raise InputError("--shell needs bash, to see every failure in a pipeline. Install it, or race scripts.")
        return [bash, *SHELL_OPTIONS, f"{_PRELUDE}; {command}"]
    if shutil.which(words[0]) is None:
        fix = "Put each whole command in quotes, and add --shell if it needs a shell."
        if Path(words[0]).is_file():
            fix = "Make it executable and give its path, such as ./program, or name its interpreter."
        raise InputError(f"Cannot run {command!r}: there is no program {words[0]!r}. {fix}")
    return words


def run_once(name: str, words: list[str], *, timeout: float, poll: Callable[[], None]) -> Run:
    """Run to the end, calling `poll` meanwhile. Raises CommandError unless the command succeeds."""
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as report_pipe:
        try:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, str(writer), str(timeout), *words],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[writer],
                start_new_session=True,  # Ctrl-C reaches gpulab only, which then stops the command in order.
            )
        finally:
            os.close(writer)
        with process:
            try:
                stdout, stderr = _drain(process, poll)
            except BaseException:
                process.terminate()
                process.wait()
                raise
        outcome, _, details = report_pipe.read().decode().partition(" ")
    if outcome == "ended" and details.startswith("0 "):
        _, wall, cpu, peak, leftovers = details.split()
        return Run(float(wall), float(cpu), int(peak), int(leftovers), stdout)
    tail = stderr.tail or stdout.tail
    # The first word of a full tail may be half a secret, which would not be known for one.
    said = (re.sub(rb"^\S+\s", b"", tail) if len(tail) == _KEPT else tail).decode(errors="replace").strip()
    ending = f" Its output ended with:\n{said}" if said else ""
    raise CommandError(f"{name!r} {_failure(outcome, details, timeout)}, so the race has no result.{ending}")


def _drain(process: subprocess.Popen[bytes], poll: Callable[[], None]) -> tuple[Output, Output]:
    assert process.stdout and process.stderr
    outputs = Output(), Output()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ, outputs[0])
        selector.register(process.stderr, selectors.EVENT_READ, outputs[1])
        while selector.get_map():
            ended = process.poll() is not None
            ready = selector.select(POLL_SECONDS)
            if ended and not ready:  # Something that could not be killed holds the pipes open.
                break
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.add(chunk)
                else:
                    selector.unregister(key.fileobj)
            poll()
    return outputs


def _failure(outcome: str, details: str, timeout: float) -> str:
    if outcome == "timeout":
        return f"timed out after {timeout:g} s (--timeout allows longer)"
    if outcome == "unstarted":
        return f"could not start ({details})"
    if outcome == "broken":
        return "had a part that failed (add `|| true` to it if that is expected)"
    if outcome != "ended":
        return "was stopped from outside"
    status = int(details.split()[0])
    return f"failed with exit status {status}" if status > 0 else f"failed with a signal ({signal.strsignal(-status)})"
