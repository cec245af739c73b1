"""Includes, conditionals and macros mean what they mean to the compiler."""

import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import kernellab as kl
from kernellab.devices.errors import CompileError
from tests.suite.commands import python

DIALECT = '#include "dialect.h"\n'


def text_of(body="out[0] = GAIN;", before="", parameters=""):
    return f"{DIALECT}{before}\nKERNEL void k({parameters} GLOBAL float* out) {{\n{body}\n}}\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def answer(device, kernel, *args, **defines):
    kernel = kernel if isinstance(kernel, kl.Kernel) else kl.Kernel(kernel)
    out = device.asarray(np.full(1, -1, np.float32))
    return kl.to_numpy(kernel(*args, out=out, threads=1, **defines)).item()


GAIN = "#define GAIN 2\n"
DEFAULT = "\n#ifndef GAIN\n#define GAIN 1\n#endif"
FUNCTION = "INLINE float two() { return 2; }\n"
GIVES_TWO = {
    "twice": text_of('float v = 0;\n#include "add.h"\n#include "add.h"\nout[0] = v;'),
    "pragma once": text_of('float v = 1;\n#include "once.h"\n#include "once.h"\nout[0] = v;'),
    "no guard": text_of(
        'float v = 0;\n#include "add.h"\n#include "add.h"\nout[0] = v * two() / 2;',
        '#include "function.h"\n#include "function.h"',
    ),
    "no guard, and a macro redefined": text_of(
        'float v = 0;\n#include "step.h"\n#include "step.h"\nout[0] = v * two() / 2;',
        '#include "function.h"\n#include "function.h"\n#define STEP 0',
    ),
    "a circle": text_of(before='#include "ping.h"'),
    "both branches": text_of(
        before=f'#ifdef NO\n#include "gain.h"\n#else\n#include "gain.h"\n#endif{DEFAULT}'
    ),
    "first in a comment": text_of(before=f'/*\n#include "gain.h"\n*/\n#include "gain.h"{DEFAULT}'),
    "missing, not taken": text_of(before=f'#ifdef NO\n#include "absent.h"\n#endif\n{GAIN}'),
    "missing, in a comment": text_of(before=f'/*\n#include "absent.h"\n*/\n{GAIN}'),
    "a comment opens": text_of(before='#include "gain.h" /* so that\n it is known */'),
    "a comment first": text_of(before='/* a */ # /* b */ include "gain.h"'),
    "a continued line": text_of(before='#include \\\n "gain.h"'),
    "form feed": text_of("out[0] = 2; // no \f out[0] = 1;"),
    "line separator": text_of("out[0] = 2; // no \u2028 out[0] = 1; \x85 out[0] = 0;"),
    "angle brackets": text_of(before="#include <gain.h>"),
    "by a macro": text_of(before='#define HEADER "gain.h"\n#include HEADER'),
    "by a spelled macro": text_of(before="#define S(x) #x\n#include S(gain.h)"),
    "if it exists": text_of(before=f'#if __has_include("gain.h")\n{GAIN}#endif{DEFAULT}'),
    "beside its includer": text_of(before='#include "inc/outer.h"'),
    "through a folder": text_of(before='#include "inc/../gain.h"'),
    "windows-1252": text_of(before='#include "windows.h"'),
    "utf-16": text_of(before='#include "wide.h"'),
    "kernel in a header": '#include "kernel.h"',
    "kernel by a macro": DIALECT
    + "#define MAKE(n) KERNEL void k##n(GLOBAL float* out) { out[0] = n; }\nMAKE(2)",
    "beside a header's kernel": text_of("out[0] = 2;", '#include "other.h"'),
    "old kernel switched off": text_of("out[0] = 2;", "#if 0\nKERNEL void old(int n) {}\n#endif"),
}
HEADERS = {
    "add.h": "v += 1;",
    "step.h": "#define STEP 1\nv += STEP;",
    "once.h": "#pragma once\nv += 1;",
    "function.h": FUNCTION,
    "ping.h": '#include "pong.h"\n',
    "pong.h": f'#include "ping.h"\n{GAIN}',
    "gain.h": GAIN,
    "inc/outer.h": '#include "dialect.h"\n#include "gain.h"\n#define GAIN (INNER - 1)',
    "inc/gain.h": "#define INNER 3",
    "windows.h": f"// 5 µs – café\r\n{GAIN}".encode("cp1252"),
    "wide.h": f"// 5 µs\r\n{GAIN}".encode("utf-16"),
    "kernel.h": text_of("out[0] = 2;"),
    "other.h": "KERNEL void other(GLOBAL float* out) { out[0] = 1; }",
}


@pytest.mark.parametrize("case", GIVES_TWO)
def test_the_preprocessor_is_the_compilers(device, case):
    write({f"my kernels/{name}": content for name, content in HEADERS.items()})
    write({"my kernels/k (1).cl": GIVES_TWO[case]})
    assert answer(device, "my kernels/k (1).cl") == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_is_read_as_it_was_saved(device, encoding, newline):
    Path("k.cl").write_text(text_of("// µ\nout[0] = 2;"), encoding, newline=newline)
    assert answer(device, Path("k.cl")) == 2


@pytest.mark.parametrize("include", ['"gain.h"', "<gain.h>", "HEADER"])
def test_an_edited_header_is_compiled_again(device, include):
    text, kernels = text_of(before=f"#include {include}"), []
    for gain in (3, 4):
        write({"gain.h": f"#define GAIN {gain}"})
        kernels.append(kl.Kernel(text))
        assert answer(device, kernels[-1], HEADER='"gain.h"') == gain
    assert answer(device, kernels[0], HEADER='"gain.h"') == 3


@pytest.mark.parametrize("include", ["<gain.h>", '"{}/gain.h"'])
def test_a_kernel_keeps_the_files_as_they_were_when_it_was_made(device, include):
    text = text_of(before=f"#include {include.format(Path.cwd())}")
    write({"gain.h": "#define GAIN 5", "k.cl": text})
    before = kl.Kernel("k.cl")
    write({"gain.h": "#define GAIN 6"})
    assert [answer(device, each) for each in (before, "k.cl")] == [5, 6]


def test_an_edit_is_seen_by_a_new_process(device):
    script = (
        "import sys, numpy as np, kernellab as kl; out = kl.device().asarray(np.zeros(1, 'f'));"
        "print(kl.to_numpy(kl.Kernel(sys.argv[1])(out=out, threads=1)).item())"
    )
    for gain in (3, 4):
        write({"gain.h": f"#define GAIN {gain}"})
        text = text_of(before="#include <gain.h>")
        done = python("-c", script, text, cwd=Path.cwd(), KERNELLAB_DEVICE=device.id)
        assert done.stdout.strip() == f"{gain}.0", done.stderr


def test_an_edited_bundled_kernel_is_compiled_again(device, tmp_path):
    package = Path(kl.__file__).parent
    shutil.copytree(package, "kernellab", ignore=shutil.ignore_patterns("__pycache__"))
    script = """
import pathlib, numpy as np, kernellab as kl
x = kl.device().asarray(np.ones(64, np.float32))
square = kl.fuse(lambda a: a * a)
bytes_, image = kl.device().asarray(np.ones((8, 8), np.int8)), x.reshape(1, 1, 8, 8)
calls = (
    lambda: kl.concat([x, x]),
    lambda: square(x),
    lambda: kl.conv2d(image, image),
    lambda: kl.matmul(bytes_, bytes_),
)
for call in calls * 2:
    kl.to_numpy(call())
with pathlib.Path("kernellab/devices/dialect.h").open("a") as file:
    file.write("#error edited")
for call in calls:
    try:
        call()
    except Exception as error:
        print("edited" in str(error))
"""
    done = python("-c", script, cwd=tmp_path, KERNELLAB_DEVICE=device.id)
    assert done.stdout.split() == ["True"] * 4, done.stderr


def test_defines_are_compared_by_their_text(device):
    write({"k.cl": text_of("out[0] = 1 / D;")})
    kernel, out = kl.Kernel("k.cl"), device.put(np.ones(1, np.float32))
    for value, expected in ((2, 0), (2.0, 0.5), (True, 1), ("2.0f", 0.5)):
        assert answer(device, kernel, D=value) == expected
        device.kernel(Path("k.cl"), "k", D=value)(1, 1, device.plain_pointer(out))
        assert device.get(out).item() == expected


def test_parameters_are_those_that_were_compiled(device):
    listed = "\n#if BOTH\nfloat a, int b,\n#else\nshort a,\n#endif\n"
    kernel = kl.Kernel(text_of("out[0] = a;", parameters=listed))
    assert (answer(device, kernel, 3, 4, BOTH=1), answer(device, kernel, 5, BOTH=0)) == (3, 5)
    either = "#if REAL\n{}#else\n{}#endif".format(
        *(text_of("out[0] = a;", parameters=f"{kind} a,") for kind in ("float", "int"))
    )
    assert [answer(device, either, np.float32(3), REAL=real) for real in (1, 0)] == [3, 3]
    by_the_compiler = "#if __has_include(<absent.h>) || __LINE__ < 0 || !defined(__has_include)\n"
    typedef = f"{by_the_compiler}typedef int real;\n#else\ntypedef float real;\n#endif"
    assert answer(device, text_of("out[0] = a;", typedef, "real a,"), 1.5) == 1.5


TYPES = "typedef int index_t; typedef float4 quad; struct pair { int a, b; };"


@pytest.mark.parametrize(
    ("pointer", "taken", "refused"),
    [
        ("const int", "int32 uint32", "int64 float32 int16 bool"),
        ("index_t", "int32", "int64 float32"),
        ("u64", "uint64 int64", "int32 float64"),
        ("u16", "uint16 float16 bfloat16", "float32"),
        ("float", "float32 complex64", "float64 int32 complex128 bfloat16"),
        ("quad", "float32 float16", "float64"),
        ("uint4", "float64 int8", ""),
        ("char", "float32 int64", ""),
        ("void", "float32 int64", ""),
        ("struct pair", "int32", ""),
    ],
)
def test_an_array_must_suit_its_pointer(device, pointer, taken, refused):
    kernel = kl.Kernel(text_of("out[0] = 2;", TYPES, f"GLOBAL {pointer}* x,"))

    def call(name):
        return answer(device, kernel, device.asarray(np.ones(16, getattr(ml_dtypes, name, name))))

    assert {call(name) for name in taken.split()} == {2}
    for name in refused.split():
        with pytest.raises(TypeError, match=f"was given an array of {name}"):
            call(name)


def test_errors_name_the_users_file_and_line(device):
    write({"inc/bad.h": "// one\nint x = oops;", "k.cl": text_of(before='#include "inc/bad.h"')})
    with pytest.raises(CompileError, match=r"bad\.h[:(]2\b") as caught:
        answer(device, "k.cl", A=1, B=2)
    assert re.search(rf"\s{re.escape(str(Path('inc/bad.h').resolve()))}", str(caught.value))
    with pytest.raises(CompileError, match=r"kernel[:(]2\b.*absent\.h"):
        answer(device, text_of(before='#include "absent.h"'))


@pytest.mark.parametrize("head", ["viod k(int n) {}", "void k(int n {}"])
def test_a_broken_signature_gets_the_compilers_error(device, head):
    text = f"\n{'__global__' if device.language == 'CUDA' else '__kernel'} {head}"
    with pytest.raises(CompileError, match=r"kernel[:(]2\b"):
        answer(device, text)
    kl.load_ipython_extension(shell := InteractiveShell())
    with pytest.raises(UsageError, match=r"kernel[:(]3\b"):
        shell.run_cell_magic("kernel", device.id, text)


def test_a_wrong_name_is_refused_at_once_or_by_the_compiler(device):
    with pytest.raises(ValueError, match="no kernel is named 'absent'; it has k"):
        kl.Kernel(text_of(), "absent")
    with pytest.raises(ValueError, match="no kernel is named 'out'; it has k"):
        answer(device, kl.Kernel(text_of("out[0] = 2;"), "out"))
    second = "#ifdef MORE\nKERNEL void more(GLOBAL float* out) {}\n#endif"
    with pytest.raises(ValueError, match="name one kernel"):
        answer(device, text_of("out[0] = 2;", second), MORE=1)


def test_a_search_starts_afresh_when_any_header_changes(device, empty_cache):
    text = text_of("out[0] = 2 * x[0];", "#include <a.h>\n#include HEADER")
    write(dict.fromkeys(["a.h", "b.h"], ""))

    def records(source=""):
        kernel, x = kl.Kernel(text.replace("( ", "(GLOBAL float* x, ")), np.ones(1, np.float32)
        space = {"HEADER": ['"b.h"'], "threads": [1]}
        kl.tune(kernel, space, (device.asarray(x),), source=source, reference=lambda x: 2 * x)
        return len([*empty_cache.glob("*.json")])

    assert (records(), records()) == (1, 1)
    for count, name in enumerate(("a.h", "b.h"), start=2):
        write({name: "// edited"})
        assert records() == count
    for count in (4, 5):
        write({"c.h": f"// {count}"})
        assert records("#include <c.h>\n") == count
