"""The right column and rows of the tables that known programs write."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.helpers import storey
from tests.test_files import estimates, failure

RNG = np.random.default_rng(5)
P = RNG.random(60) ** 1.5
WRONG = P / 1000  # any column or row that is not the test
IDS = [f"v{i}" for i in range(60)]
Z, LOG = stats.norm.isf(P / 2) * RNG.choice([-1, 1], 60), -np.log10(P)
ADJUSTED = stats.false_discovery_control(P)
RIGHT = (60, pytest.approx(storey(P)))


def text(columns, separator="\t", header=True):
    return pd.DataFrame(columns).to_csv(sep=separator, index=False, header=header)


def with_terms(terms, columns=lambda p: {"P": p}, names=("CHR", "SNP")):
    """The first term is the test. Rows go variant by variant."""
    tables = [
        pd.DataFrame({names[0]: 1, names[1]: IDS, "TEST": term} | columns(WRONG if i else P))
        for i, term in enumerate(terms)
    ]
    return text(pd.concat(tables).sort_index(kind="stable"), " ")


def vcf(*studies):
    """Rows differ in their fields."""
    head = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"
    lines = ["\t".join([head, *studies])]
    for i, log in enumerate(LOG):
        keys, cell = (
            ("ES:SE:LP:AF", f"{Z[i]}:1:{log}") if i % 2 else ("LP:SE:ES", f"{log}:1:{Z[i]}")
        )
        lines.append(f"1\t{i}\tv{i}\tA\tC\t.\tPASS\t.\t{keys}" + f"\t{cell}" * len(studies))
    return "\n".join([*lines, "1\t99\tx\tA\tC\t.\tPASS\t.\tES:LP" + "\t0.1" * len(studies), ""])


def perseus(name):
    header, rows = text({"Protein IDs": IDS, name: LOG, "q-value": WRONG}).split("\n", 1)
    return f"{header}\n#!{{Type}}T\tN\tN\n#!{{C:Group}}\t\t\n{rows}"


def unnamed(*columns):
    return text(dict(enumerate(columns)), " ", header=False)


TABLES = {
    "PLINK 1.9": with_terms(["ADD", "AGE", "SEX"]),
    "PLINK 1.9, dominant": with_terms(["DOM", "rs12"]),
    "PLINK 2": with_terms(["ADD", "PC1"], names=("#CHROM", "ID")),
    "PLINK, one other test": with_terms(["UNAFF"]),
    "REGENIE": with_terms(["ADD-CONDTL"], lambda p: {"LOG10P": -np.log10(p)}, ("GENPOS", "ID")),
    "PLINK --adjust": text({"SNP": IDS, "UNADJ": P, "GC": WRONG, "BONF": 1}, " "),
    "tensorQTL": text(
        {"phenotype_id": IDS, "pval_nominal": WRONG, "pval_perm": WRONG, "pval_beta": P}
    ),
    "tensorQTL without the beta": text(
        {"phenotype_id": IDS, "pval_nominal": WRONG, "pval_perm": P, "pval_beta": np.nan}
    ),
    "significant pairs": text(
        {"gene_id": "g", "pval_nominal": P, "min_pval_nominal": WRONG, "pval_beta": WRONG}
    ),
    "FastQTL": unnamed(IDS, 900, 1.02, 300.5, 80.1, IDS, -20, WRONG, Z, WRONG, P),
    "QTLtools": text({"phe_id": IDS, "nom_pval": WRONG, "adj_beta_pval": P}, " "),
    "QTLtools without a header": unnamed(
        *(IDS, "chr1", 5, 5, "-", 900, -20, IDS, "chr1", 9, 9, 98, 90.5, 1.02, 300.5),
        *(WRONG, 0.3, Z, WRONG, P),
    ),
    "eQTL Catalogue": text(
        {"molecular_trait_id": IDS, "p_perm": WRONG, "p_beta": P, "pvalue": WRONG}
    ),
    "BOLT-LMM": text({"SNP": IDS, "P_LINREG": WRONG, "P_BOLT_LMM_INF": WRONG, "P_BOLT_LMM": P}),
    "Perseus": perseus("-Log Welch's T-test p-value A_B"),
    "Perseus, volcano": perseus("-LOG(P-value)"),
    "HOMER": text({"Motif Name": IDS, "P-value": 1e-1, "Log P-value": np.log(P)}),
    "GWAS-VCF": vcf("study"),
    "z alone": text({"SNP": IDS, "Z": Z, "N": 500}),
    "z beside side tests": text({"SNP": IDS, "P_HWE": WRONG, "HetPVal": WRONG, "Zscore": Z}),
    "a side test": text({"SNP": IDS, "het_pvalue": WRONG, "meta_pvalue": P}),
    "the log of the raw p": text({"id": IDS, "FDR": ADJUSTED, "-log10(p)": LOG.round(4)}),
}


@pytest.mark.parametrize("tool", TABLES)
def test_no_options_are_needed(run, tmp_path, tool):
    (tmp_path / "f").write_text(TABLES[tool])
    assert estimates(run, "f") == {"f": RIGHT}


def test_the_command_says_what_it_chose_and_left_out(run, tmp_path):
    (tmp_path / "a").write_text(TABLES["PLINK 1.9"])
    (tmp_path / "b").write_text(TABLES["tensorQTL"])
    said = run("estimate", "a", "b", "-m", "storey").err
    assert "a: left out 120 rows of covariates ('AGE', 'SEX'), keeping TEST 'ADD'" in said
    assert "b: using column 'pval_beta', not 'pval_nominal', 'pval_perm', since" in said


def test_a_second_test_far_down_the_file_is_noticed(run, tmp_path):
    header, rows = TABLES["PLINK 1.9"].split("\n", 1)
    (tmp_path / "f").write_text(f"{header}\n{rows * 5}1 v0 REC 0.5\n")
    assert "'ADD', 'AGE', 'SEX', 'REC'" in failure(run, "f")


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (with_terms(["ADD", "DOMDEV", "GENO_2DF", "AGE"]), r"--where '.*?'"),
        (with_terms(["ADD", "AGE", "ADDxAGE"]), r"--where '.*?'"),
        (with_terms(["ADD", "ADD-INT_SNP"], names=("GENPOS", "ID")), r"--by \w+"),
        (text({"id": IDS, "n": 7, "p_wald": P, "p_lrt": P, "P_HWE": WRONG}), r"--wide"),
        (text({"id": IDS, "liver": P, "lung": P}), r"--wide"),
        (vcf("a", "b"), r"--wide"),
        (text({"id": IDS, "BETA": Z / 4, "SE": 0.25, "P_HWE": WRONG}), r"--column \w+ --se \w+"),
        (text({"id": IDS, "OR": np.exp(Z / 4), "SE": 0.25}), r"--column \w+ --se \w+"),
        (text({"id": IDS, "log p": np.log(P)}), r"--scale ln"),
        (text({"id": IDS, "-log(p)": LOG}), r"--scale=-log10"),
        (text({"id": IDS, "log10p": -LOG}), r"--scale log10"),
        (text({"values": Z}), r"--scale z"),
        (text({"values": Z**2}), r"--scale chi2"),
    ],
    ids=lambda value: value[:24],
)
def test_where_it_cannot_know_its_advice_works(run, tmp_path, content, advice):
    (tmp_path / "f").write_text(content)
    options = shlex.split(re.search(advice, failure(run, "f"))[0])
    assert next(iter(estimates(run, "f", *options).values())) == RIGHT


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": IDS, "P_HWE": P}, "only side tests"),
        ({"het_pvalue": P}, "only side tests"),
        ({"id": IDS, "p.ajusted": ADJUSTED, "-log10(p)": -np.log10(ADJUSTED).round(2)}, "adjusted"),
        ({"id": IDS, "-log10(padj)": LOG}, "adjusted"),
    ],
)
def test_what_is_not_the_test_is_never_taken(run, tmp_path, columns, message):
    (tmp_path / "f").write_text(text(columns))
    assert message in failure(run, "f")


@pytest.mark.parametrize(
    ("options", "p"),
    [
        ("--scale z", P),
        ("--alternative greater", stats.norm.sf(Z)),
        ("--column Z --alternative less", stats.norm.cdf(Z)),
        ("--scale chi2", P),
        ("--se SE --alternative less", stats.norm.cdf(Z)),
        ("--column ln --scale ln", P),
    ],
)
def test_scales(run, tmp_path, options, p):
    columns = {"P": WRONG, "Z": Z, "CHISQ": Z**2, "BETA": 3 * Z, "SE": 3, "ln": np.log(P)}
    (tmp_path / "f").write_text(text(columns))
    assert estimates(run, "f", *options.split()) == {"f": (60, pytest.approx(storey(p)))}


def test_a_standard_error_of_zero_makes_no_discovery(run, tmp_path):
    (tmp_path / "f").write_text("b,se\n1,2\n0,0\n3,0\n")
    assert "line 4: '0' in column 'se' is not positive" in failure(run, "f", "--se", "se")
    assert estimates(run, "f", "--se", "se", "--where", "se > 0") == {"f": (1, 1)}


def test_patterns(run, tmp_path):
    columns = {"t.a": Z, "P.value.a": P, "P.value.[b]": WRONG, "F.p.value": WRONG}
    (tmp_path / "f").write_text(text(columns))
    assert estimates(run, "f", "-c", "p.value.*") == {"P.value.a": RIGHT, "P.value.[b]": (60, 0)}
    assert estimates(run, "f", "-c", "*[b]") == {"f": (60, 0)}
    assert "no column 'z*'" in failure(run, "f", "-c", "z*")
