"""A reader that sees the whole batch before it judges any data set of it."""

import abc
from typing import Any, Self

import jax
from jaxtyping import Array, Bool, Float, PyTree

from pi0jax._summary.rule import Reader
from pi0jax._summary.sample import Sample


class Learner(Reader):
    """The engine finds it anywhere inside a rule, and puts a taught one in its place.

    Every data set is ranked. A panel that is spread evenly over the ranks then stands for the
    batch, so that learning takes bounded time and memory, and does not depend on the order.
    """

    @property
    @abc.abstractmethod
    def is_taught(self) -> bool:
        """If so, it judges each data set alone, as any reader does."""

    @abc.abstractmethod
    def rank(self, sample: Sample) -> Float[Array, ""]:
        """A number that is close for like data sets, from counts alone. NaN bars the data set."""

    @abc.abstractmethod
    def note(self, sample: Sample) -> PyTree:
        """What `learn` needs to know of a member of the panel."""

    @abc.abstractmethod
    def learn(self, notes: PyTree, seated: Bool[Array, " panel"]) -> PyTree:
        """Arrays from the panel's notes. Those of an empty seat are zeros."""

    @abc.abstractmethod
    def taught(self, learned: PyTree) -> Self:
        """This reader, with the result of `learn`."""


def is_untaught(node: Any) -> bool:
    return isinstance(node, Learner) and not node.is_taught


def sees_batch(reader: Reader) -> bool:
    """Whether its result for one data set depends on the others in the call."""
    return any(map(is_untaught, jax.tree.leaves(reader, is_leaf=is_untaught)))
