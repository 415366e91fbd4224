"""The methods of a sweep as one rule, whose size does not grow with a grid of options."""

from collections.abc import Iterable
from numbers import Real

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from pi0jax._api.rates import qvalues
from pi0jax._engine import identity
from pi0jax._engine.compiled import Static
from pi0jax._estimators.base import Estimator, Fit
from pi0jax._estimators.estimation import Answer, Several
from pi0jax._estimators.names import Method, as_estimator
from pi0jax._math.numerics import Level
from pi0jax._math.options import check_option
from pi0jax._summary.rule import Wrapping
from pi0jax._summary.sample import Needs, Sample
from pi0jax.simulate._covariate import Tests
from pi0jax.simulate._model import with_array_parameters


class Known(Estimator):
    """A π0 that is given. 1 makes the q-values Benjamini and Hochberg's."""

    pi0: float = eqx.field(converter=float)

    def __check_init__(self) -> None:
        check_option("a method that is a number", self.pi0, lambda x: 0 <= x <= 1, "in [0, 1]")

    @property
    def needs(self) -> Needs:
        return Needs()

    def __call__(self, sample: Sample, level: Level) -> Fit:
        return Fit(jnp.asarray(self.pi0, sample.n.dtype))


def as_sweep_method(method: Method | float) -> Estimator:
    """Beside the usual methods, "bh" or a number stands for a π0 that is given."""
    if isinstance(method, str) and method == "bh":
        return Known(1)
    return Known(method) if isinstance(method, Real) else as_estimator(method)  # type: ignore[arg-type]


class UsingCovariate(Wrapping, Estimator):
    """A method whose q-values also use the model's covariate, as by `qvalues(covariates=)`.

    Attributes:
        signed: give `qvalues` the z-scores, so that it can use their sign too.
    """

    inner: Estimator = eqx.field(default="auto", converter=as_sweep_method)
    signed: bool = eqx.field(default=False, static=True, kw_only=True)

    def __call__(self, sample: Sample, level: Level) -> Fit:
        return self.inner(sample, level)

    def qvalues(self, tests: Tests) -> Array:
        pi0 = self.inner.pi0 if isinstance(self.inner, Known) else self.inner
        if self.signed:
            return qvalues(tests.z, pi0, covariates=tests.covariate, scale="z")
        return qvalues(tests.p, pi0, covariates=tests.covariate)


def is_own(value: object) -> bool:
    """Whether no code of the user's is in it, which might rely on its floats being Python's."""
    try:
        identity.spelled_out(value)
    except identity.ForeignError:
        return False
    return True


def grouped(methods: Iterable[Estimator]) -> list[list[int]]:
    """The positions of the methods, in groups that differ only in their continuous options."""
    groups: dict[object, list[int]] = {}
    for position, method in enumerate(methods):
        form = Static.split(with_array_parameters(method))[0] if is_own(method) else position
        groups.setdefault(form, []).append(position)
    return list(groups.values())


class Alike(Several):
    """Estimations of one form, traced once. The fields of its `Answer` have an entry for each."""

    def __call__(self, sample: Sample) -> Answer:  # type: ignore[override]
        if len(self.members) == 1:
            answer = self.members[0](sample)._replace(details=None)
            return jax.tree.map(lambda x: jnp.asarray(x)[None], answer)
        stacked = jax.tree.map(lambda *options: jnp.array(options), *self.members)
        return jax.vmap(lambda member: member(sample)._replace(details=None))(stacked)
