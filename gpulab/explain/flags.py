"""Hints name options as Python's keywords. A magic and the command line have flags for them, and not all of them."""

import re
from collections.abc import Collection

_OPTION = re.compile(
    r"`(?P<alone>\w+)=`|`[^`]*`"
    r"|\b(?P<name>setup|device|nbytes|flops|budget|tolerance|cache|restore|check|calls)=(?P<value>False|'\w+'|\"\w+\")?(?![\w\"'])"
)


def only_options(text: str, offered: Collection[str]) -> str:
    """Without the sentences that name any other option."""

    def applies(sentence: str) -> bool:
        return all(name in offered for each in _OPTION.finditer(sentence) if (name := each["alone"] or each["name"]))

    return "".join(filter(applies, re.findall(r"(?:`[^`]*`|[^.]|\.(?! ))+\.?", text))).strip()


def with_flags(text: str) -> str:
    """ "Pass check=False or a larger budget=" gives "Pass --no-check or a larger --budget". Quoted code is kept."""

    def flag(found: re.Match[str]) -> str:
        if found["alone"]:
            return f"`--{found['alone']}`"
        if not found["name"]:
            return found[0]
        if found["value"] == "False":
            return f"--no-{found['name']}"
        return f"--{found['name']}" + (f" {found['value'][1:-1]}" if found["value"] else "")

    return _OPTION.sub(flag, text)
