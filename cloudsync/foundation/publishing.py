"""Giving public names their public home, so that tracebacks and pickles survive a file's move."""

from collections.abc import Iterable


def publish(package: str, values: Iterable[object]) -> None:
    for value in values:
        if hasattr(value, "__qualname__") and value.__module__ != package:
            # The tools that build the reference read the source there.
            value.__defined_in__ = value.__module__  # type: ignore[attr-defined]
            value.__module__ = package
