"""GWAS-VCF, which packs a study's numbers into one cell and names them in the column FORMAT."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pi0jax._files import cells
from pi0jax._files.table import Batch, Table
from pi0jax._files.text import LABELS, TEXT, Chunk, TextTable, column_types
from pi0jax._kernels.threads import in_parallel

FORMAT = 8  # the studies follow this column


class Field(NamedTuple):
    study: int  # its column in the text
    key: str


def is_vcf(text: TextTable) -> bool:
    names = [name.upper() for name in text.names]
    return len(names) > FORMAT + 1 and (names[0], names[FORMAT]) == ("#CHROM", "FORMAT")


def _unpacked(packed: pa.Array, formats: pa.Array, key: str) -> pa.Array:
    """One field of each cell. Rows differ in their fields, and may leave out the last ones."""
    kinds, kind = cells.coded(formats)
    keys = [text.split(":") for text in cells.texts(kinds)]
    position = np.array([own.index(key) if key in own else -1 for own in keys])[kind]
    fields = pc.split_pattern(packed, ":")
    offsets = np.from_dlpack(fields.offsets)
    absent = (position < 0) | (position >= np.diff(offsets))
    return fields.values.take(pa.array(offsets[:-1] + position, mask=absent))


class VcfTable(Table):
    """Has a column for each field, called LP if there is one study, and else as in study:LP.

    Attributes:
        fields: by their column.
    """

    def __init__(self, text: TextTable) -> None:
        self.text, self.names = text, list(text.names)
        declared = re.findall(r"##FORMAT=<ID=(\w+)", cells.as_text(text.meta + text.preamble))
        seen = [key for formats in text.sampled(FORMAT) for key in formats.split(":")]
        self.keys = list(dict.fromkeys(seen + declared))
        studies = range(FORMAT + 1, len(text.names))
        self.fields: dict[int, Field] = {}
        for study in studies:
            for key in self.keys:
                name = key if len(studies) == 1 else f"{text.names[study]}:{key}"
                if name not in text.names:
                    self.fields[len(self.names)] = Field(study, key)
                    self.names.append(name)

    @cached_property
    def sample(self) -> list[list[str]]:
        def value(row: list[str], field: Field) -> str:
            pairs = zip(row[FORMAT].split(":"), row[field.study].split(":"), strict=False)
            return dict(pairs).get(field.key, "")

        return [row + [value(row, f) for f in self.fields.values()] for row in self.text.sample]

    def _batch(self, chunk: Chunk, numbers: Sequence[int], labels: Sequence[int]) -> Batch:
        fields = {c: self.fields[c] for c in (*numbers, *labels) if c in self.fields}
        types = {c: t for c, t in column_types(numbers, labels).items() if c not in fields}
        types |= {FORMAT: LABELS} | {field.study: TEXT for field in fields.values()}
        batch = self.text.batch(chunk, types)
        columns = dict(batch.columns)
        for column, (study, key) in fields.items():
            packed = columns[study]
            columns[column] = _unpacked(packed, columns[FORMAT], key) if len(packed) else packed
        return Batch(columns, batch.place)

    def batches(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Batch]:
        chunks = self.text.chunks()
        return in_parallel(partial(self._batch, chunk, numbers, labels) for chunk in chunks)
