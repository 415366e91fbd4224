"""Recognise p-value columns by name."""

import enum
import re

_P = r"p|pv|pvals?|pvalues?"
_PLAIN = re.compile(
    rf"(raw|nominal|unadjusted|unadj|uncorrected)?({_P})(nominal|raw|unc|unadj|uncorrected)?"
    r"|pr(t|z|f|chi|chisq)"
)
_LOG10 = re.compile(rf"(m|n|neg|minus|negative)?log10({_P})|({_P})(m|neg)?log10|lp")
_ADJUSTED = re.compile(
    r"p?adj.*|.*padj|.*fdr.*|q|qvals?|qvalues?|bh|by|bonf.*|holm|hochberg|sidak|corr|corrected|"
    r"fwer?|threshold"
)

_ID = re.compile(
    r"id|rsid|(snp|variant|marker|gene|probe|probeset|feature|protein|transcript)(id|name)?"
)


class Kind(enum.IntEnum):
    """What a name suggests. The p-value column is the one of the lowest kind."""

    P = 0
    LOG10 = 1
    QUALIFIED_P = 2  # such as P_BOLT_LMM or ttest.pvalue
    QUALIFIED_LOG10 = 3
    ADJUSTED = 4
    OTHER = 5

    @property
    def is_p(self) -> bool:
        return self < Kind.ADJUSTED


def kind_of(name: str) -> Kind:
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    joined = "".join(words)
    if _PLAIN.fullmatch(joined):
        return Kind.P
    if _LOG10.fullmatch(joined):
        return Kind.LOG10
    if any(map(_ADJUSTED.fullmatch, words)):
        return Kind.ADJUSTED
    if any(re.fullmatch(rf"(m|neg)?(log10)?({_P})", word) for word in words):
        if "log10" in joined:
            return Kind.QUALIFIED_LOG10
        # The base of a bare "log" is unknown.
        return (
            Kind.OTHER if re.search(r"\b(neg)?(log\d*|ln)\b", " ".join(words)) else Kind.QUALIFIED_P
        )
    return Kind.OTHER


def is_id_name(name: str) -> bool:
    return _ID.fullmatch(re.sub(r"[\W_]", "", name).lower()) is not None
