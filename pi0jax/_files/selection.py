"""Decide which columns of a table to read, and say so."""

from collections.abc import Sequence
from typing import NamedTuple

from pi0jax._files import columns as finding
from pi0jax._files.cells import is_number
from pi0jax._files.columns import find_column, find_columns, names_of
from pi0jax._files.names import Kind, is_id_name, is_ratio_name, kind_of
from pi0jax._files.problem import FileProblem, as_option, listed, quoted
from pi0jax._files.request import Condition, Request
from pi0jax._files.table import Table
from pi0jax._files.tools import Tool, columns_like, recognise
from pi0jax._inputs.scales import Scale

_SCALE_WORDS = {"z": "z-scores", "chi2": "χ² with one degree of freedom"}
_NAMES_SHOWN = 8
_USUAL_COVARIATES = ("basemean", "logcpm", "aveexpr")  # of DESeq2, edgeR and limma


class Tests(NamedTuple):
    """A column of tests. With `errors`, it holds effects, and that column their standard errors."""

    column: int
    scale: Scale
    errors: int | None = None


class Selection(NamedTuple):
    """What to read.

    Attributes:
        where: each condition with its column.
        terms: the column that tells the tests of the variants from those of covariates.
        remark: says what was chosen and what was left out.
        side: the covariates, or the weights.
    """

    tests: list[Tests]
    by: list[int]
    ids: list[int]
    where: list[tuple[int, Condition]]
    terms: int | None
    tool: Tool | None
    remark: str
    side: list[int]


def _scale(table: Table, column: int, tool: Tool | None, request: Request) -> Scale:
    name = table.names[column]
    kind = kind_of(name)
    if request.scale or request.se:
        return Scale(request.scale or "z", request.alternative)
    if request.wanted_scale == "z" and kind is not Kind.Z:
        raise FileProblem(
            f"--alternative needs z-scores; if {quoted(name)} holds them, pass --scale z"
        )
    if tool and any(columns_like(pattern, [name]) for pattern in tool.tests):
        return Scale(tool.scale)
    if kind is Kind.LOG:
        raise finding.base_of_log_needed(table, column)
    # Among the columns of --wide, Z is just a label.
    if kind is Kind.Z and not (request.wide and request.wanted_scale is None):
        return Scale("z", request.alternative)
    return Scale("-log10" if kind.is_log10 else "p")


def _error_columns(table: Table, effects: list[int], pattern: str) -> dict[int, int]:
    """Patterns pair up in the order of the names, as beta_a and beta_b do with se_a and se_b."""
    errors = find_columns(table, pattern)
    if len(errors) != len(effects) or set(errors) & set(effects):
        raise FileProblem(
            f"each effect ({listed(names_of(table, effects))}) needs a standard error of its own, "
            f"but --se gives {listed(names_of(table, errors))}"
        )
    by_name = table.names.__getitem__
    return dict(zip(sorted(effects, key=by_name), sorted(errors, key=by_name), strict=True))


def _tests(table: Table, free: list[int], tool: Tool | None, request: Request) -> list[Tests]:
    if request.columns:
        named = (column for name in request.columns for column in find_columns(table, name))
        columns = list(dict.fromkeys(named))
    elif request.se:
        columns = [finding.effect_column(table, free)]
    elif request.wide:
        columns = finding.all_test_columns(table, free, tool, request.wanted_scale)
    else:
        columns = [finding.one_test_column(table, free, tool, request.wanted_scale)]
    errors = _error_columns(table, columns, request.se) if request.se else {}
    return [Tests(c, _scale(table, c, tool, request), errors.get(c)) for c in columns]


def _id_columns(
    table: Table, tool: Tool | None, lead_pairs: bool, groups: list[int], taken: list[int]
) -> list[int]:
    """The tool's, a column with a usual name, or else the first of text, if none repeat at top."""
    free = [column for column in range(len(table.names)) if column not in groups + taken]
    choices = [[c] for c in free if is_id_name(table.names[c])]
    choices += [[c] for c in free if not any(map(is_number, table.sampled(c)))]
    if tool and tool.ids:
        patterns = (*tool.ids, tool.lead) if lead_pairs and tool.lead else tool.ids
        found = [columns_like(pattern, table.names) for pattern in patterns]
        if all(found) and (own := [columns[0] for columns in found if columns[0] in free]):
            if len(own) > 1 or tool.terms or tool.lead:  # no other column could stand in
                return own
            choices.insert(0, own)
    for (column,) in choices:
        rows = [row for row in table.sample if row[column].strip()]
        keys = [tuple(row[c] for c in (*groups, column)) for row in rows]
        if keys and len(set(keys)) == len(keys):
            return [column]
    raise FileProblem(
        f"no column identifies the rows; name one or more with --id: {listed(table.names)}"
    )


def _shown(table: Table, columns: Sequence[int]) -> str:
    return listed([table.names[column] or "row names" for column in columns], _NAMES_SHOWN)


def _remark(table: Table, tests: list[Tests], free: list[int], request: Request) -> str:
    chosen = [test.column for test in tests]
    remark = f"using {'columns' if len(chosen) > 1 else 'column'} {_shown(table, chosen)}"
    if errors := [test.errors for test in tests if test.errors is not None]:
        of_ratio = any(map(is_ratio_name, names_of(table, chosen)))
        remark += f"{', its log' if of_ratio else ''} over {_shown(table, errors)}"
    for scale in dict.fromkeys(test.scale for test in tests if test.scale.name != "p"):
        remark += f", as {_SCALE_WORDS.get(scale.name, f'{scale.name} p')}"
        if scale.name == "z":
            remark += f" ({scale.alternative})"
    if not request.columns:
        left = [column for column in free if column not in {*chosen, *errors}]
        if not request.wide:
            left = [c for c in left if kind_of(table.names[c]).is_p]
        remark += f", not {_shown(table, left)}" if left else ""
    return remark


def select(table: Table, request: Request) -> Selection:
    tool = recognise(table.names, table.annotated)
    by = [find_column(table, name) for name in request.by]
    ids = [find_column(table, name) for name in request.ids or ()]
    where = [(find_column(table, condition.column), condition) for condition in request.where]
    side = [find_column(table, name) for name in request.side]
    free = [column for column in range(len(table.names)) if column not in by + ids + side]
    tests = _tests(table, free, tool, request)
    chosen = [test.column for test in tests]

    terms = columns_like(tool.terms, table.names)[0] if tool and tool.terms else None
    if terms in by + ids or terms in [column for column, _ in where]:
        terms = None  # the user has decided

    remark = _remark(table, tests, free, request)
    if tool and any(columns_like(pattern, names_of(table, chosen)) for pattern in tool.tests):
        remark += f", since this looks like {'' if tool.lead else 'output of '}{tool.name}"
    elif Kind.ADJUSTED in finding.kinds_of(table, chosen).values():
        remark += "; these seem to be adjusted p-values, but π0 needs raw ones"
    elif tool and tool.lead:
        remark += f"; but in {tool.name}, only the permutation p-value is a test of the gene"
    if table.sheet is not None:
        remark = f"sheet {quoted(table.sheet)}, {remark}"
    if request.ids is not None:
        ids = ids or _id_columns(table, tool, request.lead_pairs, by, chosen)
        remark += f"; rows are identified by {_shown(table, ids)}"
    usual = [name for name in table.names if name.casefold() in _USUAL_COVARIATES]
    if usual and request.covariates == () and not side:
        remark += f"; {as_option('--covariate', usual[0])} may find more"
    return Selection(tests, by, ids, where, terms, tool, remark, side)
