"""Keep secrets and the home folder out of what gpulab writes, since reports get pasted in public.

A secret is known by the name that it is given under, or by its form. From then on it is masked wherever it turns up.
"""

import html
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from gpulab.inputs.cells import words

MASK = "***"

_SHORTEST = 4  # A shorter secret is masked only beside its name. Masking it everywhere would garble the rest.
_PASSWORD = re.compile(r"(password|passwd|passphrase|secret|credential|(api|access|secret)key)s?( (key|value|\d+))*$")
_TOKEN = re.compile(r"(token|authorization|bearer|cookie|webhook)( \d+)?$")
_VAGUE = re.compile(r"\b(key|keys|tokens|pass|pwd|pw|pat|auth|creds|sig|signature)( id| \d+)?$")
_QUALIFIED = re.compile(r"\b(api|access|secret|private|license|auth|account|db|user|wandb|openai|hf|aws) \w+( id)?$")
_OF_A_MODEL = re.compile(r"\b(pad|eos|bos|unk|sep|cls|mask|stop|start|end|special|next|first|last|per|max|num) token$")
_RANDOM = re.compile(r"(?=.*\d\D+\d|.*[a-z].*[A-Z].*\d|(?=.*\d).{20})[\w+/=.!@#$%^&*~-]{8,}")
_NO_SECRET = re.compile(r"|true|false|none|null|\*+|\$\{?\w+\}?|\$\(.*|\{.*\}|(os|getpass)\.\w.*", re.IGNORECASE)
_QUANTITY = re.compile(r"[-+]?\d{1,4}([.,]\d+)*(e[-+]?\d+)? ?([mµun]?s|%)?")

_QUOTED = r"""\\?(?P<quote>["'])(?P<quoted>[^\n]{0,4000}?)\\?(?P=quote)"""
_NAME = r"(?<![\w.-])(?=[\w.-]{0,80}?(?i:pass|secret|cred|key|token|auth|bearer|cookie|webhook|pw|pat|sig))"
# The value is only looked ahead at, since it may hold an assignment of its own: --env=TOKEN=x.
_ASSIGNMENT = re.compile(
    rf"""{_NAME}(?P<name>[\w.-]{{1,80}})(?P<sign>\\?["']?\]?(: ?str)? ?[=:] ?|(?<=\w) +)"""
    rf"""(?=(?:(?i:bearer|basic|token) )?(?:{_QUOTED}|(?P<bare>(?!-)(?:\\.|[^\s"'&;|<>=\\])(?:\\ |[^\s"'&;|<>])*)))"""
)
_FORMS = re.compile(
    r"""://[^\s/:@"']{0,200}:([^\s/"']{1,400})@"""  # a URL's password
    r"""|https?://([\w-]{16,400})@"""  # a token in place of its user
    r"""|\bcurl\b[^\n|;]{0,400}? (?:-u ?|--user[ =])["']?[^\s:"']*:([^\s"']+)"""
    r"""|\b(?:mysql\w*\b[^\n|;]{0,400}? -p|sshpass -p ?)["']?([^\s"']+)"""
    r"|\bBearer ([\w.~+/=-]{12,})"
    r"|(?<![\w-])((?:hf_|gh[pousr]_)[A-Za-z0-9]{16,}|(?:github_pat_|glpat-|sk-|xox[abps]-|nvapi-)(?=[\w-]*\d)[\w-]{16,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"
    r"|(-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*-----END [A-Z ]*PRIVATE KEY-----)"
)


class Redactor:
    """Masks the secrets of the environment, of `parameters` and of `texts`, and any more that a text itself shows."""

    def __init__(
        self, parameters: object = (), texts: Iterable[str] = (), *, code: Iterable[str] = (), home: str = ""
    ) -> None:
        found = {value for value in _in_values(dict(os.environ)) if len(value) >= 8 and not value.startswith("/")}
        found |= set(_in_values(parameters))
        found |= {text[start:end] for text in texts for start, end in _spans(text)}
        found |= {text[start:end] for text in code for start, end in _spans(text, is_code=True)}
        spellings = {each for secret in found if len(secret) >= _SHORTEST for each in _spellings(secret)}
        # A short one may be a word or a number by chance, so it counts only where it stands alone.
        self._known = _any_of(
            re.escape(each) if len(each) >= 8 else rf"(?<![^\W_])(?<!\d\.){re.escape(each)}(?![^\W_]|\.\d)"
            for each in spellings
        )
        homes = {each.rstrip("/") for each in (home, str(Path.home()), str(Path.home().resolve()))} - {""}
        self._home = _any_of(rf"(?:(?<![\w.~-])|(?<=\dm)|(?<=-[IL])){re.escape(each)}(?![\w-]|\.\w)" for each in homes)

    def text(self, text: str, *, is_code: bool = False) -> str:
        """In code only a quoted value can be a secret: `token=token` names a variable."""
        pieces, done = [], 0
        for start, end in sorted([*_spans(text, is_code), *(match.span() for match in self._known.finditer(text))]):
            if start >= done:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return self._home.sub("~", "".join([*pieces, text[done:]]))

    def value(self, value: Any, name: str = "", *, is_data: bool = False) -> Any:
        """The same for all the text in nested lists and dicts. In data, a column of tokens may well hold words."""
        if isinstance(value, Mapping):
            return {self.value(k): self.value(item, _inherited(name, k), is_data=is_data) for k, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self.value(item, name, is_data=is_data) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        is_named = name and isinstance(value, str | int) and _is_secret(name, str(value))
        if is_named and (not is_data or _PASSWORD.search(name.lower()) or _RANDOM.fullmatch(str(value))):
            return MASK
        return self.text(str(value)) if isinstance(value, str | Path) else value


def _inherited(outer: str, key: object) -> str:
    """Everything inside `credentials` is secret, whatever its own name."""
    return outer if outer and _PASSWORD.search(" ".join(words(outer))) else str(key)


def _is_secret(name: str, value: str) -> bool:
    spelt = " ".join(words(name))
    if _PASSWORD.search(spelt):
        return not _NO_SECRET.fullmatch(value)
    if _TOKEN.search(spelt):
        is_secret = not _OF_A_MODEL.search(spelt)
    elif _VAGUE.search(spelt) and not value.startswith(("/", "~/", "./")):
        # A sort has a key and a network has a pass. In capitals the name is that of a variable of the environment.
        is_secret = name.isupper() or bool(_QUALIFIED.search(spelt) or _RANDOM.fullmatch(value))
    else:
        return False
    is_quantity = _QUANTITY.fullmatch(value) or (
        spelt.endswith(("keys", "tokens")) and re.fullmatch(r"\d+[kKmMbB]?", value)
    )
    return is_secret and not _NO_SECRET.fullmatch(value) and not is_quantity


def _spans(text: str, is_code: bool = False) -> Iterator[tuple[int, int]]:
    for match in _FORMS.finditer(text):
        if not _NO_SECRET.fullmatch(match[match.lastindex or 0]):
            yield match.span(match.lastindex or 0)
    for match in _ASSIGNMENT.finditer(text):
        name, sign, group = match["name"], match["sign"], "quoted" if match["quote"] else "bare"
        if sign.isspace() and not name.startswith("-"):
            continue
        if is_code and group == "bare" and not _is_shell(text, match.start()):
            continue
        value = match[group] if match["quote"] else match[group].rstrip(",)]}") or match[group]
        # "Bad token: try again" is prose.
        is_prose = (
            group == "bare" and sign == ": " and value.rstrip(".").isalpha() and match.start(group) == match.end()
        )
        if _is_secret(name, value) and not (is_prose and not _PASSWORD.search(name.lower())):
            yield match.start(group), match.start(group) + len(value)


def _is_shell(code: str, position: int) -> bool:
    """Whether a place in a cell is within a string, a shell command or a magic."""
    before = code[max(code.rfind("\n", 0, position) + 1, position - 2000) : position]
    return code.startswith("%%") or before.lstrip().startswith(("!", "%")) or any(before.count(q) % 2 for q in "\"'")


def _in_values(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _in_values(item, _inherited(name, key))
    elif isinstance(value, list | tuple):
        for before, item in zip(["", *value], value, strict=False):  # A list may be a command: ["--token", "x"].
            yield from _in_values(item, before if isinstance(before, str) and before.startswith("-") else name)
    elif isinstance(value, str | int):
        text = str(value)
        yield from [text] if _is_secret(name, text) else []
        yield from (text[start:end] for start, end in _spans(text))


def _spellings(secret: str) -> set[str]:
    escaped = {json.dumps(secret)[1:-1], repr(secret)[1:-1], html.escape(secret), html.escape(secret, quote=False)}
    return {secret, *escaped, quote(secret, safe="", errors="replace"), unquote(secret)}


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(sorted(patterns, key=len, reverse=True)) or "(?!)")
