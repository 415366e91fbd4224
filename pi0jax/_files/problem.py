"""The error for anything wrong with a user's file, and the wording that its messages share."""

import shlex
from collections.abc import Sequence


class FileProblem(ValueError):
    """Says what is wrong and where in the file.

    Attributes:
        path: the file, once it is known.
    """

    path: str | None = None


def damaged(cause: object) -> FileProblem:
    return FileProblem(f"the file is damaged or cut short: {cause}")


def quoted(text: str, longest: int = 60) -> str:
    """A piece of the user's text, made safe to show."""
    return repr(text if len(text) <= longest else text[:longest] + "…")


def listed(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def as_option(flag: str, value: str) -> str:
    """An option as it must be typed in a shell."""
    return f"{flag} {shlex.quote(value) if value.isprintable() else quoted(value)}"
