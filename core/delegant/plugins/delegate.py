"""The delegate contract."""

import atexit
import functools
import os
import weakref
from abc import ABCMeta
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from delegant.model.graph import Graph, Node, Tensor
from delegant.model.types import Shape
from delegant.plugins.host import Host
from delegant.plugins.lifecycle import record, reported

Kernel = Any
"""A callable from input arrays to an array or a tuple of arrays, which may have `reset()` and `close()`.

In place of being callable it may have `bind(inputs, outputs)`, called once with the arena's arrays, which
returns a function of no arguments that writes the outputs in place. Those arrays are contiguous, start on
64-byte boundaries, are followed by 64 readable bytes, and keep their addresses until `close()`.
"""


@dataclass(frozen=True)
class Accept:
    """Takes a node. Nodes that name the same `group` land in the same partition.

    Nodes that carry the same `kernel` form exactly one partition, for which `compile` is not called.
    `shapes` corrects the file's output shapes of an op that only this delegate knows (None: known only at
    run time). The delegate is then asked again, with the shapes that follow from them.
    """

    group: Hashable | None = None
    kernel: Kernel = None
    shapes: Sequence[Shape | None] | None = None


@dataclass(frozen=True)
class Decline:
    """Leaves a node to the next in line. The user reads the reason in `placement()`."""

    reason: str


ACCEPT = Accept()
Verdict = Accept | Decline


@dataclass(frozen=True, eq=False, repr=False)
class Partition:
    """Nodes that run as one step. Variable tensors are among `inputs`, and are updated in place."""

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    graph: Graph
    host: Host

    def __repr__(self) -> str:
        return name_nodes(self.nodes)


def name_nodes(nodes: Sequence[Node]) -> str:
    return f"{nodes[0]}" + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")


class Preview(Protocol):
    def __call__(self, indices: Iterable[int], fixed: Iterable[Iterable[int]] = ()) -> list[Partition]:
        """The partitions that these nodes would form, beside `fixed` groups that are partitions already."""


@dataclass(frozen=True, eq=False, repr=False)
class Offer:
    """The nodes of one subgraph that are still free."""

    nodes: tuple[Node, ...]
    graph: Graph
    host: Host
    preview: Preview


class _Life:
    """Holds back a delegate's `close` until no interpreter uses it, and lets it run once."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.users: set[int] = set()
        self.state = "open"  # Then "wanted closed", "closing", "closed".


class _Counted(ABCMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        delegate = super().__call__(*args, **kwargs)
        if not delegate.name:
            delegate.name = cls.__name__
        delegate._life = _Life()
        _living[id(delegate)] = delegate
        record(delegate.name, "created")
        return delegate


def _held_back(close: Callable[["Delegate"], None]) -> Callable[["Delegate"], None]:
    @functools.wraps(close)
    def request(delegate: "Delegate") -> None:
        life = delegate._life
        if life is None or life.state == "closing":
            close(delegate)
        elif life.state != "closed" and life.users:
            life.state = "wanted closed"
        elif life.state != "closed":
            life.state = "closing"
            try:
                if life.process == os.getpid():
                    delegate.close()
            finally:
                life.state = "closed"
                record(delegate.name, "destroyed")

    return request


class Delegate(metaclass=_Counted):
    """Takes some of a graph's nodes and runs them its own way. Several interpreters may share one."""

    name = ""
    options: Mapping[str, Any] = {}
    dynamic_shapes = False  # Is also offered nodes whose shapes are known only at run time.
    unfolded = False  # Sees the file's own nodes and constants, and not the folded ones.
    keep_kernels = False  # Its kernels may stay alive after a resize, in case those shapes come back.
    _life: _Life | None = None

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        self.options = dict(options or {})

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "close" in vars(cls) or not hasattr(cls.close, "__wrapped__"):
            cls.close = _held_back(cls.close)  # type: ignore[method-assign, assignment]

    def claim(self, node: Node) -> Verdict:
        """Whether this delegate will run `node`, whose shapes and options its shape rule has checked."""
        raise NotImplementedError("a delegate defines claim(node) or select(offer)")

    def select(self, offer: Offer) -> Mapping[int, Verdict] | None:
        """Verdicts by node index, for a delegate that looks at the whole graph. None leaves it to `claim`."""
        return None

    def shapes(self, node: Node) -> list[Shape] | None:
        """The output shapes of a custom op that no registerer knows. None lets the file's stand in."""
        return None

    def compile(self, partition: Partition) -> Kernel:
        """The kernel that runs `partition`. If this raises, the nodes go to the next in line."""
        raise NotImplementedError("a delegate that accepts nodes defines compile(partition)")

    def close(self) -> None:
        """Releases what the delegate holds. It runs once, after the last kernel is gone."""

    def __del__(self) -> None:
        _close_quietly(self)


_living: weakref.WeakValueDictionary[int, Delegate] = weakref.WeakValueDictionary()


def _close_quietly(delegate: Delegate) -> None:
    if delegate._life and delegate._life.state != "closed":
        with reported(delegate.name, "close"):
            delegate.close()


def retain(delegate: Delegate, user: object) -> None:
    if not isinstance(delegate, Delegate):
        raise TypeError(
            f"{delegate!r} is not a delegate. Make one with delegant.load_delegate(name_or_path)."
        )
    if delegate._life is None or delegate._life.state != "open":
        raise ValueError(f"Delegate {delegate.name!r} is closed. Load it again.")
    delegate._life.users.add(id(user))


def release(delegate: Delegate, user: object) -> None:
    if life := delegate._life:
        life.users.discard(id(user))
        if life.state == "wanted closed":
            _close_quietly(delegate)


@atexit.register
def _close_living() -> None:
    for delegate in list(_living.values()):
        _close_quietly(delegate)
