"""What the engine runs over data sets."""

import abc
from typing import Any

import equinox as eqx
from jaxtyping import ArrayLike

from pi0jax._summary.sample import Needs, Sample


class Reader(eqx.Module):
    """Something that reads the summary of one data set."""

    @property
    @abc.abstractmethod
    def needs(self) -> Needs:
        """The summary that `__call__` reads."""

    @property
    def workspace(self) -> int:
        """Roughly how many numbers one data set keeps live; it sets how many run at once."""
        return 256 + 4 * sum(map(len, self.needs.all_bins))


class Rule(Reader):
    """A function of one data set. The engine supplies axes, padding, threads and devices."""

    @abc.abstractmethod
    def __call__(self, sample: Sample) -> Any:
        """Any pytree of arrays. Must not raise on any data."""

    def flags(self, value: Any) -> ArrayLike:
        """The bits of `Flag` that a value holds."""
        return 0


class Wrapping(Reader):
    """Reads the same summary as `inner`."""

    inner: eqx.AbstractVar[Reader]

    @property
    def needs(self) -> Needs:
        return self.inner.needs

    @property
    def workspace(self) -> int:
        return self.inner.workspace
