"""What NVRTC says of a user's kernel. This needs no device."""

from pathlib import Path

import pytest

from kernellab.devices import cuda_signature
from kernellab.devices.errors import CompileError
from kernellab.devices.source import from_text
from tests.measure.test_real_cuda import RMS


@pytest.mark.nvrtc
def test_nvrtc_tells_names_and_types():
    def compiled(name):
        return cuda_signature.compile_named(from_text(Path("rms.cu"), RMS), name, "sm_80")

    binary = compiled("rms<__nv_bfloat16, 256>")
    assert "Li256E" in binary.facts
    assert set(cuda_signature.kernel_names(binary)) == {"rms", "relu", "mine::plain"}
    assert compiled("relu").facts == "relu"
    kinds = [(each.is_array, each.dtype.name) for each in cuda_signature.parameters_of(binary)]
    assert kinds == [(True, "bfloat16"), (False, "bfloat16"), (False, "uint32"), (True, "bfloat16")]
    assert [each.text for each in cuda_signature.parameters_of(compiled("plain"))] == [
        "unsigned long",
        "float4 *",
    ]
    with pytest.raises(ValueError, match=r"no kernel is named 'rms'; it has .*mine::plain"):
        compiled("rms")
    with pytest.raises(CompileError, match='"oops" is undefined'):
        compiled("rms<oops, 1>")
