import pytest

from benchmarks import codecs
from jarilo import open_device


@pytest.mark.parametrize(
    ("contender", "bits", "scratch"),
    [("uniform(8)", 8, 0), ("hadamard | uniform(8)", 8, 1), ("topk(0.01) with ef", 0.41, 0.52)],
)
def test_bits_and_scratch_leave_out_the_message_and_the_residual(contender, bits, scratch):
    found = codecs.measure(open_device("ocl", kernel_shape="cpu"), contender, 2**18, 1)
    assert found.bits_per_value == pytest.approx(bits, abs=0.01)
    assert found.scratch == pytest.approx(scratch, abs=0.08)
