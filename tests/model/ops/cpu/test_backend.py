import pytest

from tercet.model.ops.cpu.backend import CpuOps
from tests.model.ops.cases import CASES, WEIGHT_CASES


@pytest.mark.parametrize("case", CASES)
def test_op_agrees_with_the_reference(case):
    CASES[case](CpuOps())


@pytest.mark.parametrize("case", WEIGHT_CASES)
def test_op_agrees_with_the_reference_on_8_bit_weights(case):
    WEIGHT_CASES[case](CpuOps(int8=True))
