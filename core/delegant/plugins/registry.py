"""Where registerers declare operators."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from delegant.model.graph import Node
from delegant.model.types import Shape

ShapeRule = Callable[[Node], Sequence[Shape | None] | None]
"""Gives each output's shape, and raises ValueError on a rank, type or option that does not fit.

None, for one output or for all, means that only the kernel can tell. A rule that needs an input's values
reads `tensor.value`; if those are not constant, it is asked again at each run, with the values in place.
"""

Implementation = TypeVar("Implementation", bound=Callable[..., Any])


class Operator(NamedTuple):
    name: str
    owner: str
    implementation: Callable[..., Any]
    versions: range | tuple[int, ...] | None
    shapes: ShapeRule | None
    override: bool
    types: tuple[str, ...]
    pure: bool
    reads_data: bool
    uses_host: bool
    once: bool
    output_types: Callable[[Node], Sequence[str]] | None = None


class Registry:
    """Collects one registerer's operators."""

    def __init__(self, owner: str) -> None:
        self.owner = owner
        self.operators: list[Operator] = []
        self.resolver: Any = None
        self.registerer: Callable[[Registry], object] | None = None

    def run(self, registerer: Callable[["Registry"], object]) -> None:
        """Calls a registerer, and collects what it gave to the C++ resolver too."""
        self.registerer = registerer
        try:
            registerer(self)
            if self.resolver:
                self.resolver.finish(self)
        finally:
            self.registerer = None

    def op(
        self,
        name: str,
        *,
        versions: int | Iterable[int] | None = None,
        shapes: ShapeRule | None = None,
        override: bool = False,
        types: Iterable[str] = (),
        pure: bool = False,
        reads_data: bool = True,
        uses_host: bool = False,
        once: bool = False,
        output_types: Callable[[Node], Sequence[str]] | None = None,
    ) -> Callable[[Implementation], Implementation]:
        """Decorates a kernel `(node, *inputs)` that returns an array, or a tuple with one for each output.

        A class is made once for each node, as `Class(node)`, and its instance is the kernel. It may have
        `shapes(node)` as its shape rule, `prepare(node)`, `reset()` and `close()`. Where shapes are fixed,
        `bind(node, inputs, outputs)` may return a function that writes in place, as a delegate's kernel may.

        versions: those it supports; by default, any.
        shapes: its shape rule. Without one, the file's shapes hold until an input is resized.
        override: it replaces an operator of the same name, where the user names this registerer.
        types: the tensor types that it supports, for documentation and tools.
        pure: its outputs depend on its inputs alone, so it may be folded and reordered.
        reads_data: False if it looks only at its inputs' shapes, so it folds without constant inputs.
        uses_host: the class is made as `Class(node, host)`.
        once: it has no outputs, and only its first run has any effect.
        output_types: gives each output's type, where the file's may be wrong. It runs before the shape rule.
        """
        if not isinstance(name, str):
            raise TypeError('registry.op takes the operator\'s name: write @registry.op("Name").')
        if isinstance(versions, int):
            versions = (versions,)
        supported = versions if versions is None or isinstance(versions, range) else tuple(versions)

        def declare(implementation: Implementation) -> Implementation:
            if not callable(implementation):
                raise TypeError(f"The kernel of {name!r} must be a function or a class.")
            self.operators.append(
                Operator(
                    name, self.owner, implementation, supported, shapes, override, tuple(types), pure,
                    reads_data, uses_host, once, output_types,
                )
            )  # fmt: skip
            return implementation

        return declare

    def __index__(self) -> int:
        """The address of a C++ resolver, which is what a registerer built for TFLite expects."""
        from delegant.native import resolver_address

        return resolver_address(self)

    @property
    def _as_parameter_(self) -> object:
        """Lets ctypes pass the registry as that address."""
        import ctypes

        return ctypes.c_void_p(int(self))
