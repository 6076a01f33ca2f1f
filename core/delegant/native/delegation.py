"""What a library's delegate sees and does during its Prepare: the plan, the nodes and their replacement."""

from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np

from delegant.model.graph import Tensor
from delegant.model.schema import BUILTIN_OPS
from delegant.native.abi import CData, c, ffi, ints, new_array
from delegant.native.context import Context
from delegant.native.kernel import Functions, NativeKernel
from delegant.native.library import ONE_AT_A_TIME
from delegant.plugins.delegate import Offer, Partition
from delegant.plugins.errors import PluginError
from delegant.runtime.partitioner import Claim, partition

_DELEGATE_CODE = BUILTIN_OPS.index("DELEGATE")


def _indices(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.index for tensor in tensors]


class PartitionKernel(NativeKernel):
    context: "Delegation"

    def __init__(self, context: "Delegation", functions: Functions, node: CData, taken: Partition) -> None:
        self.partition = taken
        self._failure = ""
        super().__init__(context, functions, node, _indices(taken.inputs), _indices(taken.outputs))

    def prepare_early(self) -> None:
        """Prepares for the planned shapes. A failure waits for `bind`, where the host can roll it back."""
        if not any(tensor.is_dynamic for tensor in self.partition.inputs):
            try:
                self.prepare([tensor.shape for tensor in self.partition.inputs])
            except PluginError as error:
                self._failure = str(error)

    def bind(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable[[], None]:
        if self._failure:
            raise PluginError(self._failure)
        return super().bind(inputs, outputs)

    def close(self) -> None:
        self.free()
        self.context.kernels.remove(self)
        if not self.context.kernels:
            self.context.close()


class Delegation(Context):
    """One subgraph as one delegate sees it. It lasts until the last of its kernels is closed."""

    def __init__(self, offer: Offer, delegate: CData) -> None:
        super().__init__(offer.graph.tensors, offer.host, delegate.Prepare)
        for tensor in offer.graph.tensors:
            # An empty constant, such as the shape of a scalar, has no stored data to be known by.
            if not (tensor.size or offer.graph.producer(tensor) or tensor in offer.graph.inputs):
                self.tensors.array[tensor.index].allocation_type = c.kTfLiteMmapRo
        self.has_threads = True
        self.kernels: list[PartitionKernel] = []
        self._graph, self._offered = offer.graph, {node.index for node in offer.nodes}
        self._preview: Callable[..., list[Partition]] | None = offer.preview
        self._described: dict[int, tuple[CData, CData]] = {}
        self._plan: CData = None

    def run(self, delegate: CData) -> str:
        """Calls the delegate's Prepare, and returns what it reported."""
        try:
            with ONE_AT_A_TIME:
                return self.check(delegate.Prepare(self.pointer, delegate), "Prepare")
        finally:
            self._preview = None

    def close(self) -> None:
        with ONE_AT_A_TIME:
            while self.kernels:
                self.kernels.pop().free()
            super().close()

    def _owned_array(self, values: Sequence[int]) -> CData:
        return self.keep(ffi.gc(new_array(values), c.free))

    def GetExecutionPlan(self, plan: CData) -> int:
        if self._plan is None:
            # Each kernel stands in the plan for its nodes, under an index after those of the file's.
            first = len(self._graph.nodes)
            taken = {
                n.index: first + k for k, kernel in enumerate(self.kernels) for n in kernel.partition.nodes
            }
            claims = {index: Claim((kernel,), kernel) for index, kernel in taken.items()}
            runs = partition(self._graph.nodes, claims, lambda node: False)
            self._plan = self._owned_array([taken.get(run[0].index, run[0].index) for run in runs])
        plan[0] = self._plan
        return 0

    def GetNodeAndRegistration(self, index: int, node: CData, registration: CData) -> int:
        if index not in self._described:
            if not 0 <= index < len(self._graph.nodes):
                raise PluginError(f"it asked for node {index} of {len(self._graph.nodes)}")
            self._described[index] = self.describe(self._graph.nodes[index], attrgetter("index"))
            if index not in self._offered:
                # It looks like any node that an earlier delegate took, so that its tensors still count.
                self._described[index][1].builtin_code = _DELEGATE_CODE
                self._described[index][1].custom_name = ffi.NULL
        node[0], registration[0] = self._described[index]
        return 0

    def _partitions(self, nodes: CData) -> list[Partition]:
        if self._preview is None:
            self._only_in_prepare()
        return self._preview(ints(nodes), [[node.index for node in k.partition.nodes] for k in self.kernels])

    def _parameters(self, taken: Partition, delegate: CData) -> list[CData]:
        """A TfLiteDelegateParams. Unlike a Partition, it lists constants and folded tensors too."""
        graph, nodes = self._graph, set(taken.nodes)
        written = {tensor for node in nodes for tensor in node.outputs}
        inputs = {tensor for node in nodes for tensor in node.present_inputs} - written
        wanted = {*taken.outputs, *graph.outputs}
        outputs = [t for t in written if t in wanted or not nodes.issuperset(graph.consumers(t))]
        sides = (sorted(_indices(list(side))) for side in (inputs, outputs))
        return [delegate, *map(self._owned_array, ([node.index for node in taken.nodes], *sides))]

    def PreviewDelegatePartitioning(self, nodes: CData, partitions: CData, count: CData) -> int:
        found = [self._parameters(taken, ffi.NULL) for taken in self._partitions(nodes)]
        partitions[0] = self.keep(ffi.new("TfLiteDelegateParams[]", found)) if found else ffi.NULL
        count[0] = len(found)
        return 0

    def ReplaceNodeSubsetsWithDelegateKernels(
        self, registration: CData, nodes: CData, delegate: CData
    ) -> int:
        before = len(self.kernels)
        try:
            for taken in self._partitions(nodes):
                self._replace(taken, Functions(registration), delegate)
        except BaseException:
            while len(self.kernels) > before:
                self.kernels.pop().free()
                del self._described[len(self._graph.nodes) + len(self.kernels)]
            raise
        finally:
            self._plan = None
        return 0

    def _replace(self, taken: Partition, functions: Functions, delegate: CData) -> None:
        parameters = self.keep(ffi.new("TfLiteDelegateParams*", self._parameters(taken, delegate)))
        node = self.new_node(ints(parameters.input_tensors), outputs := ints(parameters.output_tensors))
        node.builtin_data, node.delegate = parameters, delegate
        kernel = PartitionKernel(self, functions, node, taken)
        registration = ffi.new("TfLiteRegistration*", {**vars(functions), "builtin_code": _DELEGATE_CODE})
        self._described[len(self._graph.nodes) + len(self.kernels)] = node, registration
        self.kernels.append(kernel)
        for index in outputs:
            self.tensors.array[index].delegate = delegate
