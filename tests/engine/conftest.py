import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from strictness.engine.self_check import enable_static_shapes

HOST_TRANSFERS = ("_local_scalar_dense", "nonzero", "lift_fresh")


class RecordedGraph(TorchDispatchMode):
    """A CUDA graph's semantics on a CPU: a replay repeats the recorded operators on the same tensors."""

    def __init__(self, step):
        super().__init__()
        self.step, self.calls = step, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket.__name__ not in HOST_TRANSFERS, f"{operator} cannot be captured"
        outputs = operator(*args, **kwargs or {})
        self.calls.append((operator, args, kwargs or {}, outputs))
        return outputs

    def replay(self):
        if not self.calls:
            with self:
                return self.step()
        for operator, args, kwargs, outputs in self.calls:
            for recorded, new in zip(tree_leaves(outputs), tree_leaves(operator(*args, **kwargs)), strict=True):
                if torch.is_tensor(new) and new.data_ptr() != recorded.data_ptr():
                    recorded.copy_(new)


def run_and_record(step, cache):
    step()
    return RecordedGraph(step).replay


@pytest.fixture
def set_shapes():
    """`set_shapes(model, "static")` selects the captured decoding step, and "dynamic" the uncaptured one."""

    def select(model, shapes):
        model.engine.graph_capturer = None
        if shapes == "static":
            enable_static_shapes(model.engine)
            assert model.engine.graph_capturer
            if model.engine.device.type == "cpu":
                model.engine.graph_capturer.run_and_capture = run_and_record

    return select
