import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernellab.kernels.elementwise.plan import Operand, Style, fast_divisor, plan

ROWS = Operand((64, 1), 2, is_stored=True)


def quotient(n, divisor):
    magic, shift = fast_divisor(divisor)
    assert magic < 2**32
    return ((n * magic >> 32) + n) % 2**32 >> shift


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_fast_division_is_right_in_its_range(divisor, n):
    last_multiple = (2**31 - 1) // divisor * divisor
    for each in (n, 2**31 - 1, last_multiple, last_multiple - 1):
        assert quotient(each, divisor) == each // divisor


def test_fast_division_is_not_used_beyond_its_range():
    failing = 2_147_516_416
    assert quotient(failing, 65537) != failing // 65537
    operands = [Operand((0, 1), 1), Operand((65537, 1), 1, is_stored=True)]
    forms = [plan((rows, 65537), operands, Style()).form for rows in (32767, 32768)]
    assert [(form.fast_division, form.is_wide) for form in forms] == [(True, False), (False, True)]


@pytest.mark.parametrize("stride", [2**30, -(2**30)])
def test_a_small_view_that_spans_gigabytes_has_wide_indices(stride):
    operands = [Operand((stride,), 1), Operand((1,), 1, is_stored=True)]
    assert plan((4,), operands, Style()).form.is_wide


def test_more_than_two_billion_elements():
    found = plan((2**31 + 5,), [Operand((0,), 1), Operand((1,), 1, is_stored=True)], Style())
    assert found.form.is_wide and found.groups * found.threads * found.form.lanes == 2**31


def test_axes_that_broadcast_alike_are_merged():
    shape, dense = (4, 6, 5, 8), (240, 40, 8, 1)
    operands = [Operand((0, 1, 0, 0), 4), Operand(dense, 4, is_stored=True)]
    assert plan(shape, operands, Style()).shape == (4, 6, 40)
    assert plan(shape, operands, Style(merge=False)).shape == shape


def test_axes_are_walked_in_the_results_order():
    columns = [Operand((1, 7), 4), Operand((1, 7), 4, is_stored=True)]
    assert plan((7, 9), columns, Style()).shape == (63,)


def pieces(operands, style=None):
    return [access.pieces for access in plan((8, 64), operands, style or Style()).form.accesses]


def test_each_operand_gets_its_own_widest_access():
    aligned, shifted, column = Operand((64, 1), 2), Operand((64, 1), 2, 2), Operand((1, 0), 2)
    odd_rows, wider = Operand((66, 1), 2), Operand((0, 1), 4)
    found = pieces([aligned, shifted, column, odd_rows, wider, ROWS])
    assert found == [(8,), (1, 2, 4, 1), (), (2, 2, 2, 2), (4, 4), (8,)]


def test_no_thread_stores_more_than_a_vector():
    assert pieces([Operand((64, 1), 2), Operand((64, 1), 4, is_stored=True)]) == [(4,), (4,)]


def test_only_operands_that_would_be_fetched_again_get_tiles():
    def tile(shape, strides):
        out = Operand((shape[1], 1), 4, is_stored=True)
        return plan(shape, [Operand(strides, 4), out], Style()).tiles

    assert tile((512, 512), (1, 512)) and tile((4, 2**22), (0, 1))
    assert not (tile((512, 512), (0, 1)) or tile((4, 2**22), (1, 0)))


def test_the_published_rule_gives_all_operands_the_narrowest():
    assert pieces([Operand((64, 1), 2, 4), ROWS], Style(one_width=True)) == [(2,), (2,)]


def test_operands_that_are_shifted_alike_start_at_a_boundary():
    shifted = [Operand((64, 1), 2, 6), ROWS._replace(misalignment=6)]
    assert (plan((8, 64), shifted, Style()).head, pieces(shifted)) == (5, [(8,), (8,)])


@given(st.sampled_from([1, 2, 4, 8]), st.integers(0, 15), st.integers(0, 40), st.integers(1, 4))
def test_every_piece_is_aligned(itemsize, first, padding, vectors):
    width = 16 * vectors
    operand = Operand((width + padding + 1, 1), itemsize, first * itemsize % 16)
    form = plan((5, width), [operand, Operand((width, 1), 1, is_stored=True)], Style()).form
    sizes = np.array(form.accesses[0].pieces)
    assert sizes.sum() == form.lanes and sizes.max() * itemsize <= 16
    for row in range(5):
        for column in range(0, width, form.lanes):
            starts = first + row * operand.strides[0] + column + sizes.cumsum() - sizes
            assert not (starts % sizes).any()
