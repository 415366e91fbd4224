"""Number the labels of groups and the ids of tests, across batches and files."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from pi0jax._files import cells

UNKNOWN = -1
_TEXTS_AT_ONCE = 2**14
_JOINT = "\0"  # between the cells of a label; a tuple would take twice the memory


def _run_starts(columns: Sequence[np.ndarray]) -> np.ndarray:
    changed = np.zeros(len(columns[0]), bool)
    changed[0] = True
    for codes in columns:
        changed[1:] |= codes[1:] != codes[:-1]
    return np.flatnonzero(changed)


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold()


class Labels:
    """Gives each label a number, in the order in which they are met.

    Attributes:
        closed: once set, a new label gets `UNKNOWN`.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self.closed = False

    def __len__(self) -> int:
        return len(self._numbers)

    def texts(self) -> list[str]:
        """Each label, with a slash between its cells. It is empty if they all are."""
        return [key.replace(_JOINT, "/") if key.strip(_JOINT) else "" for key in self._numbers]

    def _look_up(self, keys: Iterable[str]) -> list[int]:
        known = self._numbers
        if self.closed:
            return [known.get(key, UNKNOWN) for key in keys]
        return [known.setdefault(key, len(known)) for key in keys]

    def number(self, columns: Sequence[pa.Array]) -> np.ndarray:
        """The number of each row's label, which has a cell in each of the columns."""
        dictionaries, indices = zip(*map(cells.coded, columns), strict=True)
        starts = _run_starts(indices)  # groups usually come in runs
        codes, size = indices[0][starts], len(dictionaries[0])
        for dictionary, more in zip(dictionaries[1:], indices[1:], strict=True):
            pairs = codes * np.int64(len(dictionary)) + more[starts]
            distinct, codes = np.unique(pairs, return_inverse=True)
            size = len(distinct)
        first_run: np.ndarray = np.full(size, len(starts))
        np.minimum.at(first_run, codes, np.arange(len(starts)))
        first_run = np.sort(first_run[first_run < len(starts)])
        numbers = np.zeros(size, np.int32)
        for start in range(0, len(first_run), _TEXTS_AT_ONCE):
            runs = first_run[start : start + _TEXTS_AT_ONCE]
            texts = [
                cells.texts(cells.taken(dictionary, index[starts[runs]]))
                for dictionary, index in zip(dictionaries, indices, strict=True)
            ]
            numbers[codes[runs]] = self._look_up(map(_JOINT.join, zip(*texts, strict=True)))
        return np.repeat(numbers[codes], np.diff(starts, append=len(indices[0])))

    def lookalikes(self) -> list[list[str]]:
        """The sets of labels that differ only in letter case or Unicode form."""
        texts = self.texts()
        # Hashes find the few candidates without a second copy of a million labels.
        hashes = np.fromiter(map(hash, map(_folded, texts)), np.int64, len(texts))
        ordered = np.sort(hashes)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if not len(repeated):
            return []
        alike = defaultdict(list)
        for index in np.flatnonzero(np.isin(hashes, repeated)).tolist():
            alike[_folded(texts[index])].append(texts[index])
        return [labels for labels in alike.values() if len(set(labels)) > 1]
