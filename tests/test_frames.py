import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import pi0jax
from tests.helpers import mixture, storey

pl = pytest.importorskip("polars")
LIBRARIES = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
COLUMNS = {"gene": ["x", "y", "x", "y"], "b": [0.01, None, 0.6, 0.2], "a": [0.9, 0.04, 0.02, 0.3]}


@LIBRARIES
def test_a_frame_has_one_data_set_per_numeric_column(make):
    frame = make(COLUMNS)
    assert pi0jax.estimate(frame, "storey").to_pandas().pi0.to_dict() == {"b": 2 / 3, "a": 0.5}
    q = pi0jax.qvalues(frame, 1)
    assert type(q) is type(frame)
    assert pa.table(q).select(list(COLUMNS)).to_pydict() == COLUMNS | {
        "b": [pytest.approx(0.03), None, pytest.approx(0.6), pytest.approx(0.3)],
        "a": pytest.approx([0.9, 0.08, 0.08, 0.4]),
    }


@LIBRARIES
def test_series_and_groups(make):
    frame = make(COLUMNS)
    fit = pi0jax.estimate_groups(frame["b"], frame["gene"], "storey")
    assert (fit.labels, fit.n.tolist()) == (("x", "y"), [2, 1])
    q = pi0jax.qvalues(frame["b"], 1, groups=frame["gene"])
    assert type(q) is type(frame["b"])
    np.testing.assert_allclose(np.array(q, float), [0.02, np.nan, 0.6, 0.2])


def test_the_pandas_index_is_kept():
    frame = pd.DataFrame({7: [0.5, 0.01], 3: [0.2, 0.3]}, index=["g2", "g1"])
    assert pi0jax.qvalues(frame, pd.Series({3: 1, 7: 0.5})).loc["g1"].tolist() == [0.01, 0.3]
    pd.testing.assert_series_equal(
        pi0jax.qvalues(frame[7], 1), pd.Series([0.5, 0.02], frame.index, name=7)
    )


def test_numbers_stored_as_text_are_not_skipped():
    with pytest.raises(TypeError, match="'p' holds numbers as text"):
        pi0jax.estimate(pd.DataFrame({"p": ["0.1", "<0.001", "0.3"], "q": [0.1, 0.2, 0.3]}))


def test_xarray(rng):
    p = xr.DataArray(
        mixture(rng, (2, 300, 3)),
        {"tissue": ["a", "b"], "day": [5, 1, 9]},
        ["tissue", "gene", "day"],
    )
    fit, expected = pi0jax.estimate(p, "storey", dim="gene"), storey(p.sel(tissue="b", day=1))
    assert fit.to_xarray().pi0.sel(tissue="b", day=1) == pytest.approx(expected)
    assert fit.to_pandas().pi0["b", 1] == pytest.approx(expected)
    assert fit.to_pandas().index.names == ["tissue", "day"]
    xr.testing.assert_identical(
        pi0jax.qvalues(p, 1, dim="gene"), p.copy(data=pi0jax.qvalues(p.values, 1, axis=1))
    )
    with pytest.raises(ValueError, match="dim must be one of"):
        pi0jax.estimate(p, dim="genes")
