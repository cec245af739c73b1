import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from kernellab.kernels.elementwise.graph import ARRAY, MATMUL
from kernellab.kernels.elementwise.grouping import Policy, group
from tests.kernels.elementwise.programs import programs, run, traced

ROWS, SQUARE = np.ones((32, 128), np.float32), np.ones((128, 128), np.float32)
POLICIES = [Policy(), Policy(), Policy(unfused={"cast"}), Policy(most_operands=4)]


def operations_of(graph):
    return [[graph.nodes[number].operation for number in step.nodes] for step in group(graph)]


def test_the_published_graph_has_its_two_groups():
    def published(d0, d1, d2):
        t = d0 * d1
        return np.maximum(t.astype(np.float16) + (t @ d2).astype(np.float16), 0).astype(np.float32)

    graph = traced(published, ROWS, ROWS, SQUARE)
    second = ["cast", "add", "maximum", "cast"]
    assert operations_of(graph) == [["multiply", "cast"], ["matmul"], second]
    first, _, last = group(graph)
    assert (first.bytes_moved(graph), last.bytes_moved(graph)) == (14 * ROWS.size, 10 * ROWS.size)


def test_work_that_no_product_needs_fuses_with_its_reader():
    graph = traced(lambda a, b, c: np.tanh(c) + a @ b @ b, ROWS, SQUARE, ROWS)
    assert operations_of(graph) == [["matmul"], ["matmul"], ["tanh", "add"]]


def test_a_chain_of_thousands_is_one_group():
    def chain(x, s):
        for _ in range(2500):
            s = s + 1
        for _ in range(2500):
            x = s - x
        return x

    x = np.arange(3)
    graph = traced(chain, x, 0)
    assert len(group(graph)) == 1
    assert run(graph, x, 5)[0].tolist() == chain(x, 5).tolist()


@settings(max_examples=400)
@given(program=programs(), policy=st.sampled_from(POLICIES))
def test_invariants(program, policy):
    function, args, _ = program
    graph = traced(function, *args)
    steps = group(graph, policy)
    ready = {n for n, node in enumerate(graph.nodes) if node.is_on_host or node.operation == ARRAY}
    to_compute = set(range(len(graph.nodes))) - ready
    read = {*graph.outputs, *(number for step in steps for number in step.loads)}
    for step in steps:
        assert ready.issuperset(step.loads)  # So there is no cycle.
        assert ready.isdisjoint(step.stores) and read.issuperset(step.stores)
        assert len({graph.nodes[number].shape for number in step.stores}) == 1
        assert len(step.nodes) == 1 or all(graph.nodes[n].is_fusible for n in step.nodes)
        assert len({*step.loads, *step.stores} - graph.constants) <= policy.most_operands
        operations = {graph.nodes[number].operation for number in step.nodes}
        assert len(step.nodes) == 1 or operations.isdisjoint(policy.unfused)
        ready.update(step.stores)
    assert ready.issuperset(graph.outputs)
    assert {number for step in steps for number in step.nodes} == to_compute
    if policy == Policy() and not any(node.operation == MATMUL for node in graph.nodes):
        assert len(steps) == len({graph.nodes[output].shape for output in graph.outputs})
