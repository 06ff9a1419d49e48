"""Linear layers whose weights are laid out once for oneDNN or FBGEMM, rather than on every call.

The private PyTorch calls of the project are all here. The public route (`Tensor.to_mkldnn`) does not keep the
blocked layout, and is up to three times slower at the 8 to 32 rows of a decoding step.
"""

import ctypes
import platform
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import nn

_TYPICAL_ROWS = 64
_MIN_WEIGHT_SCALE = 2**-5  # of a layer's largest weight: float16's rounding then matters no more than float32's


class PackedLinear(nn.Module):
    """The same arithmetic and precision as the `nn.Linear` that it is made from."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias = linear.bias
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), _TYPICAL_ROWS)

    @property
    def weight(self) -> torch.Tensor:
        """A copy in the usual layout."""
        return self._packed.to_dense()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.requires_grad:  # the packed kernel has no backward pass
            return nn.functional.linear(inputs, self.weight, self.bias)
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, "none", [], "")


class Float16StorageLinear(nn.Module):
    """Multiplies in float32, from weights that FBGEMM stores in float16, so a decoding step reads half the memory.

    float16 holds any bfloat16 value from 2**-17 exactly, and a smaller one to within 2**-25.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.bias, self._dtype = linear.bias, linear.weight.dtype
        bias = None if self.bias is None else self.bias.float()
        self._packed = torch.ops.quantized.linear_prepack_fp16(_convert_to_float32(linear.weight.detach()), bias)

    @property
    def weight(self) -> torch.Tensor:
        """A copy in the usual layout."""
        return torch.ops.quantized.linear_unpack_fp16(self._packed)[0].to(self._dtype)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.requires_grad:  # the packed kernel has no backward pass
            return nn.functional.linear(inputs, self.weight, self.bias)
        outputs = torch.ops.quantized.linear_dynamic_fp16(inputs.float().reshape(-1, inputs.shape[-1]), self._packed)
        return outputs.view(*inputs.shape[:-1], outputs.shape[1]).to(inputs.dtype)


def _convert_to_float32(weight: torch.Tensor) -> torch.Tensor:
    """NumPy allocates huge pages, with far fewer page faults and TLB misses during packing than PyTorch's."""
    if weight.dtype == torch.float32:
        return weight
    return torch.from_numpy(np.empty(weight.shape, np.float32)).copy_(weight)


def _fits_float16(weight: torch.Tensor) -> bool:
    """Whether `weight` holds bfloat16 values, as most checkpoints do, on a scale that float16 covers."""
    if weight.dtype == torch.float32 and weight.contiguous().view(torch.int16)[:, ::2].count_nonzero():  # low 16 bits
        return False
    low, high = weight.aminmax()
    return bool(_MIN_WEIGHT_SCALE <= max(-low, high) <= torch.finfo(torch.float16).max)


def _pack_linear(linear: Any) -> nn.Module:
    weight = linear.weight.detach()
    if weight.device.type != "cpu" or weight.dtype not in (torch.float32, torch.bfloat16):
        return linear
    if weight.dtype == torch.bfloat16 and has_native_bfloat16():
        return PackedLinear(linear)
    if torch.backends.quantized.engine in ("x86", "fbgemm") and _fits_float16(weight):
        return Float16StorageLinear(linear)
    return PackedLinear(linear) if weight.dtype == torch.float32 and torch.backends.mkldnn.is_available() else linear


def pack_linear_layers(model: nn.Module, to_float32: bool = False) -> None:
    """Replace the linear layers of a frozen model on a CPU. Each is freed at once, so peak memory hardly grows."""

    def replace_layer(name: str) -> None:
        layer: Any = model.get_submodule(name)
        if to_float32:
            layer.weight.data = _convert_to_float32(layer.weight.data)
            layer.float()  # the bias
        model.set_submodule(name, _pack_linear(layer))

    with ThreadPoolExecutor(torch.get_num_threads()) as executor:  # FBGEMM packs a layer on one thread
        list(executor.map(replace_layer, [name for name, x in model.named_modules() if type(x) is nn.Linear]))
    if to_float32:
        nn.Module.float(model)
    release_freed_memory()  # 1.3 GB for the judge alone


def release_freed_memory() -> None:
    """glibc keeps freed blocks for later use, where they count as resident."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def has_native_bfloat16() -> bool:
    """Whether the CPU has bfloat16 dot-product instructions (AVX-512 BF16 or AMX) that oneDNN can use."""
    has_instructions = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def measure_matmul_flops(device: str, dtype: str, row_count: int = 512) -> float:
    """Return the FLOP/s of one large linear layer, as the best of 8 runs."""
    layer = nn.Sequential(nn.Linear(2048, 4096, bias=False)).requires_grad_(False)
    pack_linear_layers(layer.to(device, getattr(torch, dtype)))
    inputs, durations = torch.ones(row_count, 2048, device=device, dtype=getattr(torch, dtype)), []
    for _ in range(8):
        start = time.perf_counter()
        layer(inputs)[0, 0].item()
        durations.append(time.perf_counter() - start)
    return 2 * row_count * 2048 * 4096 / min(durations)
