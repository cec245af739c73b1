import re

import pytest

from kernellab.experiment import Experiment
from kernellab.experiment.case_file import CaseFileError, read_cases
from kernellab.experiment.schemas import SCHEMAS
from kernellab.kernels.conv.cases import meeting
from kernellab.results.data import bundled_cases

PLAIN = 'case,inputs,dtype\npetit café,"2 * (32, 128)",float16\n'


def read(tmp_path, content, experiment="concat"):
    path = tmp_path / "cases.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_cases(path, SCHEMAS[experiment])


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
