import re

import pytest

from kernellab.experiment import Experiment
from kernellab.experiment.case_file import CaseFileError, read_cases
from kernellab.experiment.schemas import OWN, SCHEMAS
from kernellab.kernels.conv.cases import meeting
from kernellab.results.data import bundled_cases, chosen

PLAIN = 'case,inputs,dtype\npetit café,"2 * (32, 128)",float16\n'


def read(tmp_path, content, experiment="concat"):
    path = tmp_path / "cases.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_cases(path, SCHEMAS.get(experiment, OWN))


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        *(PLAIN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(PLAIN.replace("\n", end) for end in ("\r\n", "\r", "\n\n,,\n")),
        "sep=;\nName;Inputs;Data Type\npetit café;2 x (32, 128);FP16",
        " CASE \tinputs\tD_Type\npetit café \t2*32x128\thalf\n",
        "```csv\n" + PLAIN.replace("petit ", "\x1b[1mpetit\x00") + "```\n",
        "My shapes, 2026\n\n# a remark\n" + PLAIN,
        "note,case,inputs,dtype,\nx :(,petit café,2 * [32; 128],torch.float16,\n",
        "case,inputs,dtype\npetit café, 2 * (32, 128), float16\ncase,inputs,dtype\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (case,) = read(tmp_path, content).values()
    assert (case.case, case.inputs, case.dtype, case.axis) == (
        "petit café",
        "2 * (32, 128)",
        "float16",
        "1",
    )


@pytest.mark.parametrize("experiment", SCHEMAS)
@pytest.mark.parametrize("spelling", ["FP32", "torch.float32", "single"])
def test_every_experiment_takes_the_same_spellings_of_a_type(experiment, spelling):
    assert SCHEMAS[experiment].columns["dtype"].read(spelling) == "float32"


@pytest.mark.parametrize("spelling", ["fp8", "E4M3", "torch.float8_e4m3fn"])
def test_an_8_bit_float_is_only_for_the_experiment_that_measures_it(tmp_path, spelling):
    (case,) = read(tmp_path, f"m,n,k,dtype\n1,2,3,{spelling}", "precision").values()
    assert case.dtype == "float8_e4m3fn"
    with pytest.raises(CaseFileError, match="is not one of"):
        read(tmp_path, f"inputs,dtype\n2x3,{spelling}")


@pytest.mark.parametrize("header", ["case", "layer"])
@pytest.mark.parametrize("label", ["Total", "Grand Total", "TOTAL:", "sub-total"])
def test_a_spreadsheets_total_is_not_measured(tmp_path, header, label):
    rows = f"{header},m,n,k\ntotal loss,1,2,3\nsum,4,5,6\n"
    assert len(read(tmp_path, rows, "gemm")) == 2
    with pytest.raises(CaseFileError, match=f"line 4: '{label}' looks like a sum"):
        read(tmp_path, f"{rows}{label},5,7,9\n", "gemm")


def test_ignored_columns_are_named(tmp_path, capsys):
    read(tmp_path, "Name,m,n,k,\na,1,2,3,\n", "gemm")
    assert not capsys.readouterr().out
    read(tmp_path, "Batch,m,n,k,note\n8,1,2,3,x\n", "gemm")
    assert "columns are ignored: 'batch', 'note'" in capsys.readouterr().out


@pytest.mark.parametrize("header", ["Layer", "NAME", "layer_name", "Case Name", "label"])
def test_a_column_that_names_the_rows(tmp_path, capsys, header):
    cases = read(tmp_path, f"{header},M,N,K\nq_proj,1,2,3\nk_proj,1,2,3\n,4,5,6", "gemm")
    assert list(cases) == ["q_proj", "k_proj", "4 5 6 float16 NN"]
    assert [case.case for case in cases.values()] == list(cases)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("layer,name,m,n,k\n0,q,1,2,3\n1,k,1,2,3", ["q", "k"]),
        ("Op,m,n,k\nq,1,2,3\nk,1,2,3", ["q", "k"]),
        ("Op,m,n,k\nq,1,2,3\nk,4,5,6", ["1 2 3 float16 NN", "4 5 6 float16 NN"]),
        ("Model,Layer,m,n,k\n7B,q,1,2,3\n8B,q,1,2,3", ["7B q", "8B q"]),
        ("name,case,m,n,k\n0,q,1,2,3\n1,k,1,2,3", ["q", "k"]),
        ("layer,m,n,k\n0,1,2,3\n0,4,5,6", ["1 2 3 float16 NN", "4 5 6 float16 NN"]),
        (
            "layer,m,n,k\n0,1,2,3\n0,4,5,6\n1,1,2,3",
            ["0 1 2 3 float16 NN", "0 4 5 6 float16 NN", "1 1 2 3 float16 NN"],
        ),
    ],
)
def test_names_where_the_layer_is_not_enough(tmp_path, content, names):
    assert list(read(tmp_path, content, "gemm")) == names


def test_a_layer_can_be_chosen_by_its_name_or_its_values(tmp_path):
    cases = read(tmp_path, "layer,m,n,k\nq,1,2,3\nk,4,5,6", "gemm")
    assert list(cases) == ["q", "k"]
    for name in ("k", "4 5 6 float16 NN"):
        assert [(key, c.case, c.m) for key, c in chosen(cases, [name]).items()] == [
            (name, name, "4")
        ]


@pytest.mark.parametrize(
    "text",
    [
        "16,384 x 128",
        "128×16,384",
        "(16,384, 128)",
        "[16,384; 128]",
        "2 * (8, 1,048,576)",
        "4x4 + 16,384x4",
        "(4, 8..16,384)",
        "16,384,",
    ],
)
@pytest.mark.parametrize("row", ['a,"{}"', "a,{}", "a;{}"])
def test_thousands_in_a_shape_are_not_taken_for_lengths(tmp_path, text, row):
    with pytest.raises(CaseFileError, match="line 2"):
        read(tmp_path, f"case{row[1]}inputs\n{row.format(text)}")


@pytest.mark.parametrize(
    "text", ["(16,384,128)", "(16, 384, 128)", "[16, 384, 128,]", "16x384x128"]
)
def test_lengths_of_three_digits(tmp_path, text):
    assert read(tmp_path, f"case,inputs\na,{text}")["a"].inputs == "(16, 384, 128)"


@pytest.mark.parametrize(
    ("experiment", "content", "number"),
    [
        ("gemm", "m,n,k,note\n4,096,1,1", "4,096"),
        ("gemm", "m,n,k,note\n1,1,4,096\n1,2,3,x", "4,096"),
        ("gemm", "m,n,k,note\n16,384,1024,64,\n1,2,3,", "16,384"),
        ("own", "shape,note\n16,384 x 128", "16,384 x 128"),
        ("own", "shape,note\n128 x 16,384,\n4x4,x", "128 x 16,384"),
        ("own", "shape,note\n128 x 4,096\n4x4", "128 x 4,096"),
    ],
)
def test_a_spare_column_does_not_hide_an_unquoted_number(tmp_path, experiment, content, number):
    with pytest.raises(CaseFileError, match=f"line 2: '{number}' may be one value or two"):
        read(tmp_path, content, experiment)


@pytest.mark.parametrize(
    "content",
    [
        "m,n,k,id\n64,128,256,001\n1,2,3,002",
        "m,n,k,batch\n64,128,256,8,\n1,2,3,8,",
        "m,n,k,note\n64,128,256,x,\n1,2,3",
        "m,n,k,note\n64, 128, 256, 001\n1, 2, 3, x",
        "m,n,k,tile\n64,128,256,128x128",
    ],
)
def test_numbers_that_only_stand_side_by_side(tmp_path, content):
    assert next(iter(read(tmp_path, content, "gemm"))) == "64 128 256 float16 NN"


def test_a_convolutions_rank_settles_its_commas(tmp_path):
    cases = read(tmp_path, "case,input,filters\na,(1, 3,224,224),8x3x3x3", "conv")
    assert cases["a"].input == "(1, 3, 224, 224)"


def layer(tmp_path, column, text):
    content = f'case,input,filters,{column}\na,1x1x9x9,1x1x3x3,"{text}"'
    return getattr(read(tmp_path, content, "conv")["a"], column)


@pytest.mark.parametrize(
    ("column", "text"),
    [
        *(("padding", text) for text in ("1,0", "0,1", "3, 0", "(1, 0)", "1x0", "100,0")),
        ("stride", "2,1"),
    ],
)
def test_a_height_and_a_width_that_differ_are_refused(tmp_path, column, text):
    with pytest.raises(CaseFileError, match=f"line 2: {column}: .* a height and a width"):
        layer(tmp_path, column, text)


@pytest.mark.parametrize(
    ("column", "text"),
    [*(("padding", text) for text in ("2", "2.0", "2,00", "2,2", "(2, 2)")), ("stride", "2,0")],
)
def test_one_number_for_both_axes(tmp_path, column, text):
    assert layer(tmp_path, column, text) == "2"


def test_a_layers_dilation_is_measured(tmp_path, device):
    (case,) = read(tmp_path, "input,filters,padding,dilation\n1x2x9x9,4x2x3x3,2,2", "conv").values()
    arguments = meeting(device, case, 0)
    assert arguments["flops"] == 2 * (4 * 9 * 9) * (2 * 3 * 3)
    assert arguments["variants"]["kl.conv2d"](*arguments["args"]).shape == (1, 4, 9, 9)


def test_numbers_as_spreadsheets_write_them(tmp_path):
    (case,) = read(tmp_path, "M;N;K\n4096,0;1 024;1E+03\n", "gemm").values()
    assert (case.case, case.m, case.n, case.k) == (
        "4096 1024 1000 float16 NN",
        "4096",
        "1024",
        "1000",
    )


@pytest.mark.parametrize(
    ("experiment", "content", "words"),
    [
        ("gemm", "m,n\n1,2", "no line has the columns m, n, k"),
        ("gemm", "m,n,k,M\n1,2,3,4", "line 1 has the column m twice"),
        ("gemm", "m,n,k\n", "has 0 cases"),
        ("gemm", "m,n,k\n\n4.096,1,1", "line 3: m: '4.096' may be thousands"),
        ("gemm", "m,n,k\n4,096,1,1", "line 2: it has 4 values for 3 columns"),
        ("gemm", "m,n,k\n16,384,1,1", "line 2: it has 4 values for 3 columns"),
        ("gemm", "m,n,k\n1,1,1\n1,1,1", "line 3: the case '1 1 1 float16 NN' is there already"),
        ("gemm", "layer,m,n,k\nq,1,1,1\nq,1,1,1", "is there already, on line 2"),
        ("gemm", "m,n,k\n1,0,1", "line 2: n: '0' is not a whole number"),
        ("gemm", "m,n,k\n1,1", "line 2: k is empty"),
        ("gemm", "m,n,k,dtype\n1,1,1,int32", "line 2: dtype: 'int32' is not one of"),
        ("gemm", "case,m,n,k\na,1,1,1\na,2,2,2", "line 3: the case 'a' is there already"),
        ("gemm", "m,n,k\n" + "1,1,1\n" * 1001, "has 1,001 cases"),
        ("gemm", "m,n,k\n" + " " * 2**20, "over 1 MiB"),
        ("concat", "inputs\n32*128", "may be a shape or a count"),
        ("concat", 'inputs\n"32,128"', "may be one number or a shape"),
        ("concat", "inputs\n(1,024, 8)", "thousands separators"),
        ("concat", "inputs\n999999999 * 2x2", "999,999,999 inputs"),
        ("concat", "inputs\n2x3 + 3x3", "differ only along axis 1"),
        ("elementwise", "inputs\n2 * 4x4", "a*b+c takes 3 inputs, not 2"),
        ("elementwise", "inputs,function\n4x4 + 4x3,a + b", "do not broadcast"),
        ("conv", "input,filters,dilation\n1x3x8x8,4x3x3x3,4", "larger than the padded input"),
        ("conv", "input,filters\n1x5x8x8,4x3x3x3", "no groups of 5 channels"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_refused_names_file_line_and_cause(tmp_path, experiment, content, words):
    with pytest.raises(CaseFileError, match=rf"cases\.csv.*{re.escape(words)}"):
        read(tmp_path, content, experiment)


@pytest.mark.parametrize("experiment", SCHEMAS)
def test_our_own_cases_are_in_the_form_that_a_file_is_read_into(experiment):
    for case in bundled_cases(experiment, "full", "peers").values():
        for name, column in SCHEMAS[experiment].columns.items():
            assert column.read(getattr(case, name)) == getattr(case, name)
        assert SCHEMAS[experiment].sizes(case)


def test_a_case_that_is_too_large_is_left_out_before_anything_is_allocated(tmp_path, device):
    read(tmp_path, "case,m,n,k\nhuge,1e7,1e7,8\nsmall,8,8,8", "gemm")
    lab = Experiment(
        "gemm", device=device.id, case_file=tmp_path / "cases.csv", out=tmp_path / "out"
    )
    assert list(lab.cases("peers")) == ["small"] and "published" in lab.cases("claims")
    lab.finish()
    assert "huge,any,unavailable" in (tmp_path / "out/results.csv").read_text()
    with pytest.raises(FileExistsError, match="none are overwritten"):
        Experiment("gemm", out=tmp_path / "out")
