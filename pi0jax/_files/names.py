"""Recognise columns by name."""

import enum
import re
from fnmatch import fnmatchcase

_LONGEST_NAME = 200
_P = r"p|pv|pvals?|pvalues?"
_RAW = r"raw|nom|nominal|unadj|unadjusted|unc|uncorrected"
_MINUS = r"m|n|neg|minus|negative"
_PLAIN = re.compile(rf"({_RAW})?({_P})({_RAW})?|pr(t|z|f|chi|chisq)")
_LOG10 = re.compile(rf"({_MINUS})?log10({_P})|({_P})({_MINUS})?log10|lp")
_P_WORD = re.compile(rf"(({_MINUS})?(log\d*|ln))?({_P})")
_LOG_WORD = re.compile(rf"({_MINUS})?(log\d*|ln)({_P})?")
_Z = re.compile(r"(wald)?z(scores?|stats?|statistics?|vals?|values?)?")
_CHI2 = re.compile(r"chi(2|sq|square|squared)(stat)?")
_ADJUSTED = re.compile(
    r"p?ad?just.*|p?adj.*|.*padj|.*fdr.*|q|qvals?|qvalues?|bh|by|benjamini|bonf.*|holm|hochberg|"
    r"sidak|corr|corrected|fwer?|threshold"
)
# Tests of a model's assumptions or of a variant's quality, which files list beside their own.
_SIDE_TEST = re.compile(
    r"hwe?|hardy|het|hetero.*|homogeneity|cochrans?|heidi|pleio.*|intercept|miss|missing.*|"
    r"diffmiss|normality|shapiro|levene|bartlett"
)
_EFFECT = re.compile(r"b|beta|effect(size)?|es|estimate|slope|coef|log2?(fc|foldchange)|logor")
_RATIO = re.compile(r"or|hr|rr|(odds|hazard|risk)ratio")
_ERROR = re.compile(r"(beta|slope|lfc|logor)?(se|stderr(or)?|standarderror)(beta)?")
_ID = re.compile(
    r"id|rsid|(snp|variant|marker|gene|probe|probeset|feature|protein|transcript)(id|name)?"
)


class Kind(enum.IntEnum):
    """What a name suggests. The column of the tests is the one of the lowest kind."""

    P = enum.auto()
    LOG10 = enum.auto()
    QUALIFIED_P = enum.auto()  # such as P_BOLT_LMM or ttest.pvalue
    QUALIFIED_LOG10 = enum.auto()
    Z = enum.auto()
    LOG = enum.auto()  # of p, to a base that the name does not tell
    ADJUSTED = enum.auto()
    SIDE_TEST = enum.auto()
    OTHER = enum.auto()

    @property
    def is_p(self) -> bool:
        return self < Kind.Z

    @property
    def is_log10(self) -> bool:
        return self in (Kind.LOG10, Kind.QUALIFIED_LOG10)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def bare(name: str) -> str:
    """The name in lower case, without its punctuation."""
    return "".join(_words(name))


def kind_of(name: str) -> Kind:
    if len(name) > _LONGEST_NAME:
        return Kind.OTHER
    words = _words(name)
    joined = "".join(words)
    if _PLAIN.fullmatch(joined):
        return Kind.P
    if _LOG10.fullmatch(joined):
        return Kind.LOG10
    if _Z.fullmatch(joined):
        return Kind.Z
    if any(map(_ADJUSTED.fullmatch, words)):
        return Kind.ADJUSTED
    if words[-1:] == ["lp"]:  # of one study among several in a GWAS-VCF
        return Kind.QUALIFIED_LOG10
    if not any(map(_P_WORD.fullmatch, words)):
        return Kind.OTHER
    if any(map(_SIDE_TEST.fullmatch, words)):
        return Kind.SIDE_TEST
    if "log10" in joined:
        return Kind.QUALIFIED_LOG10
    return Kind.LOG if any(map(_LOG_WORD.fullmatch, words)) else Kind.QUALIFIED_P


def names_statistic(name: str, scale: str) -> bool:
    """Whether the name has a word for the scale "z" or "chi2", as z_liver has."""
    return any(map((_Z if scale == "z" else _CHI2).fullmatch, [bare(name), *_words(name)]))


def is_ratio_name(name: str) -> bool:
    return _RATIO.fullmatch(bare(name)) is not None


def is_effect_name(name: str) -> bool:
    return _EFFECT.fullmatch(bare(name)) is not None or is_ratio_name(name)


def is_error_name(name: str) -> bool:
    return _ERROR.fullmatch(bare(name)) is not None


def is_id_name(name: str) -> bool:
    return _ID.fullmatch(bare(name)) is not None


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matches(pattern: str, name: str) -> bool:
    """Whether the name fits, in any letter case. Only * and ? are special, not brackets."""
    return fnmatchcase(name.strip().casefold(), pattern.strip().casefold().replace("[", "[[]"))
