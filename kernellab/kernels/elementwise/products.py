"""The steps for products and convolutions: alone, or with a group as their epilogue."""

import copy
from collections.abc import Sequence

from kernellab.devices.base import Device
from kernellab.devices.view import Shape, View, broadcast_strides
from kernellab.kernels.conv import public as conv
from kernellab.kernels.conv import with_epilogue as conv_with_epilogue
from kernellab.kernels.elementwise import epilogues, expressions, generate
from kernellab.kernels.elementwise.graph import Graph
from kernellab.kernels.elementwise.grouping import Step
from kernellab.kernels.elementwise.steps import Fusion, Runner, Scalars
from kernellab.kernels.elementwise.table import calls_built_in
from kernellab.kernels.elementwise.windows import reshaped
from kernellab.kernels.gemm import with_epilogue
from kernellab.kernels.gemm.epilogue import Epilogue, Finishing, Operand
from kernellab.kernels.gemm.public import fill

_NEVER_CONTRACTED = {"add", "subtract", "negative", "cast", "broadcast", "where", "relu"}
_NEVER_CONTRACTED |= {"maximum", "minimum", "at_least", "at_most", "less", "greater"}


class Product(Runner):
    title = "Product, by kl.matmul"

    def __init__(self, device: Device, graph: Graph, step: Step) -> None:
        super().__init__(device, graph, step)
        (self.number,) = step.nodes
        self.node = graph.nodes[self.number]
        self.arrays = self.node.inputs

    def run(self, views: Sequence[View], scalars: Scalars) -> None:
        a, b, c = views
        fill(self.device, a, b, c)

    def finishing(self, operands: Sequence[View], out: View, epilogue: Epilogue) -> Finishing | str:
        """The kernel with this epilogue, or why there is none."""
        a, b, *second = operands
        return with_epilogue.prepared(self.device, a, [b, *second[1:]], out, epilogue)


class Convolution(Product):
    title = "Convolution, by kl.conv2d"

    def order(self, views: Sequence[View], store: int) -> Shape | None:
        return conv.result_order(views[0])

    def run(self, views: Sequence[View], scalars: Scalars) -> None:
        conv.fill(self.device, views[:-1], views[-1], self.node.value)

    def finishing(self, operands: Sequence[View], out: View, epilogue: Epilogue) -> Finishing | str:
        return conv_with_epilogue.prepared(self.device, operands, out, self.node.value, epilogue)


class WithEpilogue(Runner):
    """One product, or two that share A, and the group that reads them, as one kernel."""

    finishing: Finishing
    """Only what `prepared` returns has one."""

    def __init__(
        self, products: Sequence[Product], fusion: Fusion, kept: set[int], is_forced: bool
    ) -> None:
        """Those products that are `kept` have other readers, and are stored too."""
        graph, own = fusion.graph, [product.number for product in products]
        sums = {n: own.index(p) for n in fusion.arrays if (p := epilogues.source(graph, n)) in own}
        self._operands = tuple(number for product in products for number in product.arrays)
        loads = tuple(number for number in fusion.arrays if number not in sums)
        stores = sorted(fusion.step.stores, key=lambda n: not epilogues.can_lead(graph, n, own[0]))
        step = Step(
            (*own, *fusion.step.nodes),
            tuple(sorted({*self._operands, *fusion.step.loads} - sums.keys())),
            (*stores, *(number for number in own if number in kept)),
        )
        super().__init__(fusion.device, graph, step)
        self.products, self.arrays = products, (*self._operands, *loads)
        self.group = fusion.group._replace(step=step, arrays=loads)
        self._shape, self._is_forced = fusion.shape, is_forced
        self._own_nodes = fusion.step.nodes
        self._text = epilogues.function_text(self.group, own, sums)

    def order(self, views: Sequence[View], store: int) -> Shape | None:
        return self.products[0].order(views, store)

    def prepared(self, views: Sequence[View]) -> "WithEpilogue | str":
        """With its kernel for these views, or why the product and the group are better apart."""
        graph, group, product = self.graph, self.group, self.products[0].node
        names, count = group.names, len(self._operands)
        arrays = []
        for number, view in zip((*group.arrays, *self.step.stores), views[count:], strict=True):
            whole = view if view.shape == product.shape else _broadcast(view, self._shape)
            if not (seen := reshaped(whole, product.shape)):
                return "no strides give one of the group's arrays the product's shape"
            arrays.append(Operand(names[number], expressions.storage_type(view.dtype), seen))
        loads, (out, *stores) = arrays[: len(group.arrays)], arrays[len(group.arrays) :]
        numbers = {names[n]: expressions.value_type(graph.nodes[n].dtype) for n in group.numbers}
        nodes = (graph.nodes[number] for number in self._own_nodes)
        has_no_product = {graph.nodes[n].operation for n in self._own_nodes} <= _NEVER_CONTRACTED
        epilogue = Epilogue(
            self._text,
            loads,
            stores,
            numbers,
            product.dtype,
            graph.is_exact,
            generate.may_contract(graph) or has_no_product,
            any(calls_built_in(n.operation, graph.is_exact, n.dtype) for n in nodes),
            self._is_forced,
        )
        found = self.products[0].finishing(views[:count], out.view, epilogue)
        if isinstance(found, str):
            return found
        # Asked again, the product might refuse: another process may store a winner at any time.
        ready = copy.copy(self)
        ready.finishing = found
        return ready

    def run(self, views: Sequence[View], scalars: Scalars) -> None:
        self.finishing.launch([scalars[number] for number in self.group.numbers])


def _broadcast(view: View, shape: Shape) -> View:
    strides = broadcast_strides(view.shape, view.strides, len(shape))
    return view._replace(shape=shape, strides=strides)
