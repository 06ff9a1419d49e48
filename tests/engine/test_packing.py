import pytest
import torch

from strictness.engine import has_native_bfloat16, measure_matmul_flops, pack_linear_layers, packing

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
requires_bfloat16 = pytest.mark.skipif(not has_native_bfloat16(), reason="needs a CPU with bfloat16 instructions")
requires_fbgemm = pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="needs FBGEMM")


def create_linear(dtype, stored_dtype, scale=1, bias=True):
    torch.manual_seed(0)
    linear = torch.nn.Linear(70, 1300, bias=bias).requires_grad_(False)
    linear.weight *= scale
    return linear.to(stored_dtype).to(dtype)


def pack_linear(linear):
    pack_linear_layers(model := torch.nn.Sequential(linear))
    return model[0]


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    ("dtype", "stored_dtype", "expected_class"),
    [
        (torch.float32, torch.float32, packing.PackedLinear),
        pytest.param(torch.float32, torch.bfloat16, packing.Float16StorageLinear, marks=requires_fbgemm),
        pytest.param(torch.bfloat16, torch.bfloat16, packing.Float16StorageLinear, marks=requires_fbgemm),
        pytest.param(torch.bfloat16, torch.bfloat16, packing.PackedLinear, marks=requires_bfloat16),
    ],
)
def test_replaced_layer_equals_float64_product(monkeypatch, dtype, stored_dtype, expected_class, bias):
    monkeypatch.setattr(packing, "has_native_bfloat16", lambda: expected_class is packing.PackedLinear)
    plain = create_linear(dtype, stored_dtype, bias=bias)
    model = pack_linear(plain)
    assert type(model) is expected_class
    torch.testing.assert_close(model.weight, plain.weight, rtol=0, atol=2**-25)
    batch = torch.randn(3, 9, 70, dtype=dtype)
    for inputs in (batch[0, :1], batch, batch[:, -1:], torch.randn(70, 5, dtype=dtype).T):
        expected = inputs.double() @ plain.weight.double().T + (plain.bias.double() if bias else 0)
        torch.testing.assert_close(model(inputs), expected.to(dtype))
    inputs = batch[0].clone().requires_grad_()
    model(inputs).sum().backward()
    torch.testing.assert_close(inputs.grad[0], plain.weight.double().sum(0).to(dtype))


@pytest.mark.parametrize("scale", [1e-7, 1e-3, 0.3, 1, 1e4, 1e7])
def test_packing_adds_no_error_to_float32s_own_at_any_weight_scale(scale):
    plain, inputs = create_linear(torch.float32, torch.bfloat16, scale, bias=False), torch.randn(40, 70)
    expected = inputs.double() @ plain.weight.double().T
    assert (pack_linear(plain)(inputs) - expected).norm() < 4 * (plain(inputs) - expected).norm()


def test_matmul_rate_is_plausible():
    assert 1e8 < measure_matmul_flops("cpu", "float32", row_count=8) < 1e14
