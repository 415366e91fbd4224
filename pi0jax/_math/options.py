"""Check the options of estimators and models when they are built."""

from collections.abc import Callable
from numbers import Real
from typing import Any

from pi0jax._math.numerics import is_traced


def real_option(value: Any) -> Any:
    """A continuous option as a Python float, unless it is None or being traced."""
    return value if value is None or is_traced(value) else float(value)


def check_option(name: str, value: Any, holds: Callable[[Any], Any], rule: str) -> None:
    """Refuse an option that breaks its rule. A traced one cannot be checked."""
    if not is_traced(value) and not holds(value):
        raise ValueError(f"{name} must be {rule}, got {value!r}")


def check_choice(name: str, value: Any, *choices: Any) -> None:
    check_option(name, value, choices.__contains__, " or ".join(map(repr, choices)))


def whole_number(name: str, value: Any, least: int, most: int) -> int:
    """Also accepts a whole float such as 1e6."""

    def holds(x: Any) -> bool:
        return isinstance(x, Real) and not isinstance(x, bool) and least <= x <= most and x % 1 == 0  # type: ignore[operator]

    check_option(name, value, holds, f"a whole number from {least} to {most:,}")
    return int(value)
