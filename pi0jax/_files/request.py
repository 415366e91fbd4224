"""What the user asks to be read."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from pi0jax._files.cells import is_number
from pi0jax._files.problem import quoted
from pi0jax._inputs.scales import Scale

_OPERATOR = r"(==|!=|<=|>=|<|>)"


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


class Condition(NamedTuple):
    """One --where."""

    column: str
    operator: str
    value: str

    @classmethod
    def parse(cls, text: str) -> Condition:
        # An operator between blanks comes first, as a name such as Pr(>|t|) holds one too.
        found = re.fullmatch(rf"(.+?)\s{_OPERATOR}\s(.*)", text, re.S)
        found = found or re.fullmatch(rf"(.+?){_OPERATOR}(.*)", text, re.S)
        if not found or not found[1].strip() or not found[3].strip() or found[3][0] in "=>":
            raise ValueError(
                f'--where must be "COLUMN OP VALUE", with OP one of == != < <= > >=, '
                f"got {quoted(text)}"
            )
        if re.search(rf"\s(and|or|&&?|\|\|?)\s.*{_OPERATOR}", found[3], re.I):
            raise ValueError(f"--where takes one comparison; repeat it for more: {quoted(text)}")
        condition = cls(_unquoted(found[1]), found[2], _unquoted(found[3]))
        if condition.orders and (not is_number(condition.value) or "," in condition.value):
            raise ValueError(
                f"--where needs a number such as 0.05 after {found[2]}, "
                f"got {quoted(condition.value)}"
            )
        return condition

    @property
    def orders(self) -> bool:
        return self.operator not in ("==", "!=")

    def __str__(self) -> str:
        return f"{self.column} {self.operator} {self.value}"


@dataclass(frozen=True)
class Request:
    """The options of the command that say what to read.

    Attributes:
        scale: None to go by the columns' names.
        se: the column of standard errors, if `columns` are effects.
        ids: to read identifiers too; empty to have them found.
        lead_pairs: a gene of a per-gene table is identified together with its best variant.
        covariates: None if the command takes none.
        tiny: also read the size of p-values that are too small for a float.
    """

    columns: tuple[str, ...] = ()
    by: tuple[str, ...] = ()
    wide: bool = False
    where: tuple[Condition, ...] = ()
    scale: str | None = None
    alternative: str = "two-sided"
    se: str | None = None
    sheet: str | None = None
    together: bool = False
    flag_invalid: bool = False
    ids: tuple[str, ...] | None = None
    lead_pairs: bool = False
    tiny: bool = False
    covariates: tuple[str, ...] | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        if self.se is not None and self.scale not in (None, "z"):
            raise ValueError(
                f"an effect over its --se is a z-score; leave out --scale {self.scale}"
            )
        Scale(self.scale or "z", self.alternative)

    @property
    def wanted_scale(self) -> str | None:
        """The scale that the options give or imply."""
        needs_z = self.se is not None or self.alternative != "two-sided"
        return "z" if needs_z else self.scale

    @property
    def names(self) -> tuple[str, ...]:
        """Every column that the user named."""
        others = [condition.column for condition in self.where] + ([self.se] if self.se else [])
        return (*self.columns, *self.by, *(self.ids or ()), *self.side, *others)

    @property
    def side(self) -> tuple[str, ...]:
        """The covariates, or the column of weights."""
        return (self.weights,) if self.weights else self.covariates or ()
