"""Read the studies of `replicate`, with one numbering of their ids."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pi0jax._api.nulls import NullOption
from pi0jax._api.replicate import Numbered
from pi0jax._cli.console import remark
from pi0jax._cli.files import FileRun
from pi0jax._cli.gathering import Gathered, rows_of_data_sets
from pi0jax._cli.whole import gather_under
from pi0jax._files.columns import find_column
from pi0jax._files.labels import Labels
from pi0jax._files.opening import open_table
from pi0jax._files.problem import FileProblem
from pi0jax._files.request import Condition, Request
from pi0jax._files.study import Study
from pi0jax._files.tools import Tool, recognise

type Studies = dict[Hashable, Numbered]


class _Glance(NamedTuple):
    """What the top of a file shows: its tool, and the conditions whose column it has."""

    tool: Tool | None = None
    where: tuple[Condition, ...] = ()


def _glance(run: FileRun, name: str) -> _Glance:
    # A file that cannot be read is reported when its turn comes.
    with suppress(FileProblem, OSError), open_table(run.studies[name][0], run.request) as table:
        where = []
        for condition in run.request.where:
            with suppress(FileProblem):
                find_column(table, condition.column)
                where.append(condition)
        return _Glance(recognise(table.names), tuple(where))
    return _Glance()


def _read(
    run: FileRun, names: Sequence[str], request: Request, known: Labels, null: NullOption
) -> Studies:
    def with_known_ids(study: Study) -> Gathered:
        study.ids = known
        return gather_under(null, study)

    return {
        run.label(study, label): Numbered(whole.ids[rows], whole.p[column][rows])
        for study, whole in run.each(with_known_ids, names, request)
        for label, (column, rows) in rows_of_data_sets(study, whole).items()
        if whole.ids is not None
    }


def read_studies(
    run: FileRun,
    files: Sequence[str],
    lookup: Sequence[str],
    lookup_column: str | None,
    null: NullOption,
) -> tuple[Studies, Studies | None, Labels]:
    """The studies that discover, any others that are only looked in, and the ids of the former."""
    run.keep_pipes()
    request, known = run.request, Labels()
    glances = {name: _glance(run, name) for name in run.studies}
    per_gene = [name for name, (tool, _) in glances.items() if tool and tool.lead]
    per_pair = [name for name, (tool, _) in glances.items() if tool and len(tool.ids) == 2]
    first = [name for name in run.studies if name in files or request.together]
    second = [name for name in run.studies if name in lookup]
    if not lookup and per_gene and per_pair and len(per_gene) + len(per_pair) == len(glances):
        first, second = per_gene, per_pair
        remark("looking up the lead pairs of the per-gene tables in the tables of all pairs")
    elif not lookup and lookup_column is not None:
        second = first
    elif not lookup:
        return _read(run, first, request, known, null), None, known

    # The two kinds of file have different columns. A condition holds where its column is.
    in_first, in_second = (
        {c for n in names for c in glances[n].where} for names in (first, second)
    )
    where = tuple(c for c in request.where if c in in_first or c not in in_second)
    lead_pairs = any(name in per_pair for name in second)
    studies = _read(run, first, replace(request, where=where, lead_pairs=lead_pairs), known, null)

    known.closed = True  # a table of all pairs has far more ids than could be kept
    columns = () if lead_pairs and per_gene else request.columns
    columns = columns if lookup_column is None else (lookup_column,)
    where = tuple(c for c in request.where if c in in_second)
    return (
        studies,
        _read(run, second, replace(request, columns=columns, where=where), known, null),
        known,
    )
