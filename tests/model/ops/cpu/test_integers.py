"""Quantized weights times activations that are rounded to bytes."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from tercet.model.ops.cpu import integers
from tercet.model.ops.cpu.backend import CpuOps
from tercet.model.ops.operands import Linear, Norm
from tercet.model.ops.packing import dequantize
from tercet.model.ops.reference import normalize
from tests.model.ops.formats import FORMATS, random_matrix

pytestmark = pytest.mark.skipif(not integers.BLOCKS, reason="this processor does not multiply bytes")

ROUNDED = {name: FORMATS[name] for name in ("int8", "int4", "5 bits", "6 bits", "groups across stretches")}
ROUNDED["one group a row"] = partial(random_matrix, bits=8, group=0)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def product(matrix, x, norm=None, dtype=None):
    ops = CpuOps(dtype)
    packed = ops.pack(matrix)
    assert ops.rounds_inputs(packed) == (dtype is None)
    return ops.project(x, Linear(packed, None), norm)


def assert_exact(matrix, x, **settings):
    wanted = x.double() @ dequantize(matrix).double().T
    assert ((product(matrix, x, **settings) - wanted).abs() <= 2e-5 * wanted.abs().amax(1, keepdim=True)).all()


@pytest.mark.parametrize("weights", ROUNDED)
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 6, 13, 400])
def test_activations_that_need_no_rounding_give_the_exact_product(weights, rows):
    steps = (20 * normal(rows, 19, 32)).round().clamp(-63, 63)
    steps[..., 4::16], steps[..., 5::16] = -127, 0  # each block's scale is then its step
    x = (steps * normal(rows, 19, 1).exp()).flatten(1)[:, :600].contiguous()
    assert_exact(ROUNDED[weights](normal(53, 600)), x)


@pytest.mark.parametrize("bits", [4, 5, 6, 8])
def test_the_largest_codes_and_activations_do_not_overflow(bits):
    matrix = random_matrix(normal(20, 64), bits, 32)
    matrix = replace(matrix, data=torch.full_like(matrix.data, 255), scales=matrix.scales.abs())
    x = torch.tensor([[1.0], [-1.0]]).repeat(1, 64)
    torch.testing.assert_close(product(matrix, x), x @ dequantize(matrix).T, rtol=1 / 126, atol=0)


@pytest.mark.parametrize("weights", [*ROUNDED.values(), partial(random_matrix, bits=4, group=32, shuffled=True)])
def test_rounding_moves_a_result_by_under_a_hundredth_and_float32_forbids_it(weights):
    matrix, x, norm = weights(normal(100, 320)), normal(9, 320), Norm(normal(320), normal(320), 1e-5, True)
    wanted = normalize(x, norm) @ dequantize(matrix).T
    assert 1e-3 < (product(matrix, x, norm) - wanted).norm() / wanted.norm() < 1e-2
    assert_exact(matrix, x, dtype=torch.float32)


def test_a_row_gives_the_same_bits_alone_and_beside_any_others():
    matrix, x = FORMATS["int4"](normal(40, 288)), normal(11, 288)
    x[1], x[2, 7], x[3, 100], x[4] = 0, torch.nan, torch.inf, 1e20 * x[4]
    together = product(matrix, x)
    assert not together[1].any() and not together[2:4].isfinite().any() and together[4:].isfinite().all()
    for row in 0, 4, 10:
        assert torch.equal(product(matrix, x[row : row + 1])[0], together[row])


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 300])
@pytest.mark.parametrize("gated", [False, True])
def test_a_sensitive_matrix_loses_far_less_to_rounding_beside_large_inputs(rows, gated):
    matrix, x = FORMATS["int8"](normal(106, 600)), normal(rows, 600)
    x[:, ::50] *= 60
    ops, wanted = CpuOps(), x @ dequantize(matrix).T
    wanted = wanted[:, :53].relu() * wanted[:, 53:] if gated else wanted
    once, twice = (
        (ops.project(x, Linear(ops.pack(one, gated), None, "relu" if gated else None, gated)) - wanted).norm()
        for one in (matrix, replace(matrix, is_sensitive=True))
    )
    assert twice < once / 50
