"""Finding a spec's entry in a plan or in a run's result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cloudsync.engine.client import Client
from cloudsync.specs.base import Spec, label_of
from cloudsync.stack.graph import Graph, Node

T = TypeVar("T")


@dataclass(frozen=True)
class Lookup(Generic[T]):
    graph: Graph
    entries: Mapping[Node, T]

    def __getitem__(self, key: Any) -> T:
        """By a spec, or by a client and a spec."""
        client, spec = key if isinstance(key, tuple) and len(key) == 2 else (None, key)
        if not (isinstance(spec, Spec) and isinstance(client, Client | None)):
            raise KeyError("expected a spec, or a client and a spec")
        if (node := self.graph.find(spec, client)) is None:
            where = " for this client" if client else ""
            raise KeyError(f"{label_of(spec)} is not in the stack{where}")
        return self.entries[node]
