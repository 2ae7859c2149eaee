"""Column names: which ones the options mean, and how messages list them."""

import difflib
import shlex
import unicodedata
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Roles(NamedTuple):
    """The columns that the options name, as the header spells them."""

    target: str
    group: str | None
    dropped: list[str]
    as_text: list[str]


def tidy(text: str | None) -> str:
    """Return text without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", text or "").strip().strip("\0")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], at_most: int = 8) -> str:
    names = list(names)
    more = len(names) - at_most
    return ", ".join(map(repr, names[:at_most])) + f" and {more:,} more" * (more > 0)


def _find_column(wanted: str, names: Sequence[str], option: str) -> str:
    """Return the column that an option names, in whatever letter case."""
    wanted = tidy(wanted)
    matches = [wanted] if wanted in names else [n for n in names if n.lower() == wanted.lower()]
    if len(matches) == 1:
        return matches[0]
    close = " or ".join(map(repr, matches or difflib.get_close_matches(wanted, names, n=1)))
    hint = f"Did you mean {close}?" if close else f"It has {listed(names, 20)}."
    raise ValueError(f"{option} {wanted!r} is not a column in the table's header. {hint}")


def find_roles(names: Sequence[str], target: str | None, options: Namespace) -> Roles:
    """Look up the target, and the columns of --groups, --drop and --text."""
    if target is None:
        raise ValueError(
            f"Say which column to predict, as in --target {shlex.quote(names[-1])}. "
            f"The table has {listed(names)}."
        )
    target = _find_column(target, names, "--target")
    group = _find_column(options.groups, names, "--groups") if options.groups else None
    dropped = [_find_column(name, names, "--drop") for name in options.drop]
    as_text = [_find_column(name, names, "--text") for name in options.text]
    if target == group or target in dropped:
        raise ValueError(f"{target!r} is the target, so --groups and --drop cannot name it.")
    if group is None:
        return Roles(target, None, dropped, as_text)
    return Roles(target, group, [name for name in dropped if name != group], [*as_text, group])
