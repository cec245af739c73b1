"""Stray quotes and brackets never cost a row or a value."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kernellab.experiment.case_table import LineError, read_table
from kernellab.experiment.schemas import OWN, SCHEMAS

GEMM = SCHEMAS["gemm"]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('m,n,k,note\n1,1,1,"slow\n2,2,2,x\n3,3,3,y', "line 2: a quote is not closed"),
        ('m,n,k,note\n1,1,1,"slow\n2,2,2,a "b" c', "line 2: a quote is not closed"),
        ('m,n,k,note\n1,1,1,"slow\n2,2,2,12"\n3,3,3,y', "line 2: a quote runs on to line 3"),
        ('m,n,k,note\n1,1,1,x\n2,2,2,"\n3,3,3,"\n', "line 3: a quote runs on to line 4"),
        ('note,m,n,k\nx,1,1,1\n",2,2,2\n",3,3,3\n', "line 3: a quote runs on to line 4"),
        ('m,n,k,note\n1,1,1,"\n?,?,?,"\n', "line 2: a quote runs on to line 3"),
        ('m,n,k\n1,1,1\n2,",2\n3,",3\n', "line 3: a quote runs on to line 4"),
        ('m,n,k,note\n# see,"this\n1,1,1,12"\n2,2,2,y', "line 2: a quote runs on to line 3"),
        ('m,n,k,"note\n1,1,1,12"\n2,2,2,y', "line 1: a quote runs on to line 2"),
        ('m,n,k,dtype\n1,1,1,fp32\n2,2,2,"', "line 3: dtype holds a quote and no value"),
        ('m,n,k,dtype\r1,1,1,fp32\r2,2,2," \r\r', "line 3: dtype holds a quote and no value"),
        ('m,n,k,dtype\n1,1,1,fp32\n2,2,2,"\n3,3,3,"', "line 3: a quote runs on to line 4"),
        ('"My shapes\nm,n,k\n1,1,1', "line 1: a quote is not closed"),
        ('m,n,k,note,dtype\n1,1,1,"slow,fp32\n', "line 2: .* the row is short"),
        ('m,n,k,a,b,dtype\n1,1,1,",",fp32\n', "line 2: .* the row is short"),
        ('m,n,k,a,b,dtype\n1,1,1,"slow,",fp32\n', "line 2: .* the row is short"),
        ('a,b,m,n,k,batch\n",",1,2,3,8\n', "line 2: .* the row is short"),
        ("m,n,k,a,dtype,b\n1,1,1,:(,fp32,:)\n", "line 2: .* the row is short"),
        ('m,n,k,note\n1,1,1,"slow\n' + "2,2,2,x\n" * 20_000, "line 2: .* a quote not closed"),
    ],
    ids=range(19),
)
def test_what_would_be_lost_is_refused_with_its_line(text, words, delimiter):
    with pytest.raises(LineError, match=words):
        read_table(text.replace(",", delimiter), GEMM)


@pytest.mark.parametrize(
    "note",
    [
        '"two\nlines"',
        '"one, two, three, four\n\nfive, six, seven, eight\n"',
        '"fast" path',
        '12" wafer',
        '""""',
        '"quoted" ',
        "f(a, b)",
    ],
)
@pytest.mark.parametrize("row", ["{0},{1},{1},{1}", "{1},{1},{1},{0}"])
def test_notes_that_hide_no_row(note, row):
    lines = [row.format("note", "{}").format(*"mnk"), row.format(note, 1), row.format(note, 2)]
    table = read_table("\n".join(lines), GEMM)
    assert [row.cells[table.header.index("k")] for row in table.rows] == ["1", "2"]


def test_ditto_marks_around_a_tab_are_not_an_empty_cell():
    with pytest.raises(LineError, match="line 3: dtype holds a quote and no value"):
        read_table('m\tn\tk\tdtype\tlayout\n1\t1\t1\tfp32\tTT\n2\t2\t2\t"\t"\n', GEMM)


@pytest.mark.parametrize(("note", "tile"), [("two\nlines", "4x4"), ("one,\ntwo\n", "a, b, c")])
def test_a_note_of_several_lines_between_other_cells(note, tile):
    (row,) = read_table(f'name,shape,note,tile\na,8x8,"{note}","{tile}"\n', OWN).rows
    assert row.cells == ["a", "8x8", note.strip(), tile]


def test_an_open_quote_in_the_last_cell_hides_nothing():
    table = read_table('shape,note\n4x4,x\n8x8,"slow\n\n', OWN)
    assert [row.cells[0] for row in table.rows] == ["4x4", "8x8"]


NOTES = st.sampled_from(["x", "", '"', '"slow', '12"', '"a" b', '"a\nb"', ":(", ":)", '"a, b"'])


@example([(":(", ":)")], [0, 2, 3, 1])
@example([('"a\nb"', '"slow'), ("x", '"')], [1, 2, 3, 0])
@given(st.lists(st.tuples(NOTES, NOTES), min_size=1, max_size=4), st.permutations(range(4)))
def test_every_row_is_read_whole_or_the_file_is_refused(notes, order):
    rows = [("shape", "dtype", "a", "b"), *((f"{n}x8", "i8", *x) for n, x in enumerate(notes, 1))]
    text = "\n".join(",".join(row[at] for at in order) for row in rows)
    try:
        table = read_table(text, OWN)
    except LineError:
        return
    read = [dict(zip(table.header, row.cells, strict=False)) for row in table.rows]
    # The caller refuses a row with too many values, or one that it cannot read.
    if not any(any(row.cells[4:]) for row in table.rows) and all(
        OWN.columns["shape"].takes(row.get("shape", ""))
        and OWN.columns["dtype"].takes(row.get("dtype") or "f32")
        for row in read
    ):
        assert [(row["shape"], row.get("dtype")) for row in read] == [r[:2] for r in rows[1:]]


def test_a_line_of_many_cells_after_an_open_bracket():
    (row,) = read_table("m,n,k,note\n1,2,3,(" + ", " * 60_000 + "\n", GEMM).rows
    assert row.cells[:4] == ["1", "2", "3", "("] and len(row.cells) == 60_004
