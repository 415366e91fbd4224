"""The programs whose tables are known: which column and rows are the tests, and which the ids."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pi0jax._files.cells import is_missing, numbers_among
from pi0jax._files.names import bare


class Tool(NamedTuple):
    """Columns are given as regular expressions for `bare` names, with | between alternatives.

    Attributes:
        signs: columns that such a table always has.
        tests: the column of the tests: the first of these that has values. If there are none,
            the usual names decide.
        scale: of that column.
        ids: the columns that together identify a test.
        lead: in a table with a row per gene, the column of that gene's best variant.
        terms: the column that says which term of a model a row tests.
    """

    name: str
    signs: tuple[str, ...]
    tests: tuple[str, ...] = ()
    scale: str = "p"
    ids: tuple[str, ...] = ()
    lead: str | None = None
    terms: str | None = None


def _per_gene(name: str, signs: tuple[str, ...], *tests: str, gene: str, variant: str) -> Tool:
    """The nominal p-value there is the least of thousands, and no test of the gene."""
    return Tool(f"a per-gene table of {name}", signs, tests, ids=(gene,), lead=variant)


_TENSORQTL = "tensorQTL or FastQTL"
_GENE, _VARIANT = "phenotypeid|geneid", "variantid"
_PERSEUS = r"n?log(students|welchs|anova|ttest).*pvalue.*"

# The first whose signs are all there counts.
_TOOLS = (
    # Significant pairs repeat their gene's permutation p-value.
    Tool(_TENSORQTL, ("pvalnominal", "minpvalnominal"), ("pvalnominal",), ids=(_GENE, _VARIANT)),
    _per_gene(
        _TENSORQTL,
        ("pvalbeta|pvalperm", "pvalnominal|pvaltruedf|betashape1|numvar"),
        *("pvalbeta", "pvalperm"),
        gene=_GENE,
        variant=_VARIANT,
    ),
    _per_gene("FastQTL", ("bpval",), "bpval", "ppval", gene="pid", variant="sid"),
    _per_gene(
        "QTLtools",
        ("adjbetapval|adjemppval",),
        *("adjbetapval", "adjemppval"),
        gene="pheid|grpid",
        variant="varid",
    ),
    _per_gene(
        "the eQTL Catalogue",
        ("pbeta", "pperm|moleculartraitid|moleculartraitobjectid"),
        *("pbeta", "pperm"),
        gene="moleculartraitobjectid|moleculartraitid",
        variant="variant",
    ),
    Tool(_TENSORQTL, ("pvalnominal", _GENE, _VARIANT), ids=(_GENE, _VARIANT)),
    Tool("FastQTL", ("npval", "pid", "sid"), ("npval",), ids=("pid", "sid")),
    Tool("QTLtools", ("nompval", "pheid", "varid"), ids=("pheid", "varid")),
    Tool(
        "the eQTL Catalogue", ("moleculartraitid", "variant"), ids=("moleculartraitid", "variant")
    ),
    Tool("BOLT-LMM", ("pboltlmm|pboltlmminf",), ("pboltlmm", "pboltlmminf"), ids=("snp",)),
    Tool("PLINK", ("unadj", "gc|bonf|fdrbh"), ("unadj",), ids=("snp|id",)),
    Tool("REGENIE", ("test", "genpos"), ids=("id",), terms="test"),
    Tool("PLINK", ("test", "snp|id", "chr|chrom|a1|bp|pos"), ids=("snp|id",), terms="test"),
    Tool("PLINK", ("test", "snp"), ids=("snp",), terms="test"),
    Tool("GWAS-VCF", ("chrom", "format", "lp"), ("lp",), "-log10", ids=("id",)),
    Tool("Perseus", (_PERSEUS,), (_PERSEUS,), "-log10", ids=("proteinids|majorityproteinids",)),
    # Its plain p-value is only a power of ten.
    Tool("HOMER", ("motifname", "logpvalue"), ("logpvalue",), "ln", ids=("motifname",)),
)
# Perseus marks its own files with rows under the header, whatever the test was.
_ANNOTATED = Tool("Perseus", (), (r"n?log(?!10).*pvalue.*",), "-log10")

# What PLINK and REGENIE call a test of the variant. Any other term is a covariate.
_VARIANT_TERM = re.compile(
    r"(add|dom|rec|het|hom|domdev|geno|user|trend|allelic|xxsex)([-_x].*)?|gene_p.*", re.I
)

# FastQTL and QTLtools write no header. A letter per column, from `_shape`, tells their tables.
_SHAPES = (
    r"(?P<pid>.)w[fuw]{3}u?(?P<sid>t)w(ww[uw]w)?(?P<npval>u)[fu]{0,2}(?P<ppval>u)(?P<bpval>u)",
    r"(?P<phe_id>.).wws(..w?)?ww(?P<var_id>t).ww[wf]{2}[fuw]{2}(?P<nom_pval>u)[fu]{1,3}"
    r"(?P<adj_emp_pval>u)(?P<adj_beta_pval>u)",
    r"(?P<phe_id>.).wws(..w?)?ww(?P<var_id>t).ww(?P<nom_pval>u)[fu]{1,3}w",
)


def columns_like(pattern: str, names: Sequence[str]) -> list[int]:
    """The columns that fit the first alternative that any column fits."""
    bare_names = list(map(bare, names))
    for alternative in [pattern] if "(" in pattern else pattern.split("|"):
        if found := [i for i, name in enumerate(bare_names) if re.fullmatch(alternative, name)]:
            return found
    return []


def recognise(names: Sequence[str], annotated: bool = False) -> Tool | None:
    lines = "\n".join(map(bare, names))
    for tool in _TOOLS:
        if all(re.search(f"^({sign})$", lines, re.M) for sign in tool.signs):
            return tool
    return _ANNOTATED if annotated else None


def is_variant_term(term: str) -> bool:
    return _VARIANT_TERM.fullmatch(term) is not None


def _shape(cells: Sequence[str]) -> str:
    """s for strands, t for text, w for whole numbers, u for those in [0, 1], and else f."""
    if set(cells) <= {"+", "-", "."}:
        return "s"
    values = numbers_among(cells)
    if len(values) < sum(not is_missing(cell) for cell in cells) or not values:
        return "t"
    if all(value.is_integer() for value in values):
        return "w"
    return "u" if 0 <= min(values) <= max(values) <= 1 else "f"


def names_by_shape(sample: Sequence[Sequence[str]]) -> dict[int, str]:
    """The usual names of some columns of a known table without a header."""
    letters = "".join(map(_shape, zip(*sample, strict=True)))
    for shape in _SHAPES:
        if found := re.fullmatch(shape, letters):
            return {found.start(name): name for name in found.groupdict()}
    return {}
