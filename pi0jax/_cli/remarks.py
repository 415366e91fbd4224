"""What a command says about its files. With many files, equal remarks are said once."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from pi0jax._cli.console import remark

_FEW_FILES = 5
_MOST_SUMMARIES = 20


def _some(paths: Sequence[str]) -> str:
    return paths[0] if len(paths) == 1 else f"{len(paths)} files ({paths[0]}, …)"


def _say(paths: Sequence[str], text: str, rows: int) -> None:
    remark(f"{_some(paths)}: " + (f"left out {rows:,} rows {text}" if rows else text))


class Remarks:
    def __init__(self, files: int) -> None:
        self._at_once = files <= _FEW_FILES
        self._paths: defaultdict[str, list[str]] = defaultdict(list)
        self._rows: Counter[str] = Counter()

    def add(self, path: str, text: str, rows: int = 0) -> None:
        """With `rows`, the text says why so many were left out."""
        if self._at_once:
            _say([path], text, rows)
        else:
            self._paths[text].append(path)
            self._rows[text] += rows

    def summarise(self) -> None:
        """The most common come first, and rows that were left out are always reported."""
        texts = sorted(self._paths, key=lambda text: -len(self._paths[text]))
        shown = texts[:_MOST_SUMMARIES] + [t for t in texts[_MOST_SUMMARIES:] if self._rows[t]]
        for text in shown:
            _say(self._paths[text], text, self._rows[text])
        if len(texts) > len(shown):
            remark(f"and {len(texts) - len(shown)} more remarks on single files")
        self._paths.clear()
        self._rows.clear()


def report_failures(failed: Mapping[str, str], files: int) -> None:
    """Every file is named. Many that failed alike share a line."""
    paths_by_cause = defaultdict(list)
    for path, cause in failed.items():
        paths_by_cause[cause].append(path)
    for cause, paths in paths_by_cause.items():
        for names in paths if len(paths) <= _FEW_FILES else [", ".join(paths)]:
            remark(f"error: {names}: {cause}")
    if failed and files > _FEW_FILES:
        remark(f"error: {len(failed)} of {files} files could not be read")
