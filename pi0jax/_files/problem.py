"""The error for anything wrong with a user's file."""


class FileProblem(ValueError):
    """Says what is wrong and where in the file. Whoever reports it adds the file's name."""


def quoted(text: str, longest: int = 60) -> str:
    """A piece of the user's text, made safe to show."""
    return repr(text if len(text) <= longest else text[:longest] + "…")


def listed(names: list[str], most: int = 30) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more
