"""A loaded chat model under nnsight, with its modules found by structure rather than by model family."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil
import torch

from strictness.core import UserError
from strictness.engine.checkpoint import Checkpoint
from strictness.engine.cuda_graphs import GraphCapturer

_CPU_BATCH_BYTES = 4 * 2**30  # larger batches gain little on a CPU
_OUTPUT_PROJECTIONS = {"o_proj", "out_proj", "dense", "c_proj"}


class TupleBlock:
    """Wraps a block that returns a tuple, as Falcon's does, so that `output` is the residual stream."""

    def __init__(self, envoy: Any) -> None:
        self.envoy = envoy

    @property
    def input(self) -> torch.Tensor:
        return self.envoy.input

    @property
    def output(self) -> torch.Tensor:
        return self.envoy.output[0]

    @output.setter
    def output(self, states: torch.Tensor) -> None:
        self.envoy.output = (states, *self.envoy.output[1:])


class EngineModel:
    """`blocks[i].output` is the residual stream after block i, [row, token, hidden], inside `trace`.

    `stream` is the blocks followed by the final norm. `attention[i]` is the attention module of block i, and
    `heads[i].input` the concatenated outputs of its heads. `usage` counts the forward `passes` so far, one for each
    row of a batch, and the `tokens` in them, padding included.
    """

    def __init__(self, checkpoint: Checkpoint, module: Any) -> None:
        from nnsight import NNsight

        self.checkpoint, self.module = checkpoint, module
        self.device = module.get_input_embeddings().weight.device
        self.traced = NNsight(module)
        # Tokens in one prefill pass: enough to saturate the matrix kernels, and few enough for a CPU's cache.
        self.pass_tokens = 512 if self.device.type == "cpu" else 4096
        self.resumes_prefill = True  # whether a pass over several tokens can continue from a recurrent state
        self.graph_capturer: GraphCapturer | None = None  # set if the self-check passes with static shapes
        self.usage = Counter[str]()
        # The constant start of a prompt template, with the passes over it that `prefill` keeps between calls.
        self.template_passes: dict[tuple[int, ...], dict[Any, Any]] = {}
        configured = module.generation_config.eos_token_id
        end_tokens = configured if isinstance(configured, list) else [configured]
        self.end_tokens = {*end_tokens, checkpoint.chat.tokenizer.eos_token_id} - {None}
        self._find_modules()

    def trace(self, *args: Any, **kwargs: Any) -> Any:
        """Return nnsight's trace of one forward pass."""
        if "input_ids" in kwargs and getattr(kwargs.get("cache"), "static_column", None) is None:
            self.usage.update(passes=len(kwargs["input_ids"]), tokens=kwargs["input_ids"].numel())
        return self.traced.trace(*args, **kwargs)

    def apply_logit_lens(self, states: torch.Tensor) -> torch.Tensor:
        """Pass `states` through the final norm and the unembedding, without any scaling or soft-capping of logits."""
        norms: list[Any] = self.stream[len(self.blocks) :]
        for norm in norms:
            states = norm(states)
        return self._unembedding(states)

    def encode(self, request: str) -> torch.Tensor:
        """Return the token ids, [1, token], of `request` in its chat template."""
        return torch.tensor([self.checkpoint.chat.encode(request).ids], device=self.device)

    def require_attention_interface(self) -> None:
        """Models with their own attention code each define the mask and the returned weights differently."""
        if not (self.attention and self.module._can_set_attn_implementation()):
            raise UserError(
                f"{self.checkpoint.name} does not use transformers' attention interface, so its attention weights "
                "cannot be read or edited. Leave out the notebooks and methods that need them, such as dpa."
            )

    @contextmanager
    def enable_attention_maps(self) -> Iterator[None]:
        """Inside, `attention[i].output[1]` holds the weights, which the default kernel does not compute."""
        self.require_attention_interface()
        default = self.module.config._attn_implementation
        self.module.set_attn_implementation("eager")
        try:
            yield
        finally:
            self.module.set_attn_implementation(default)

    def get_memory_budget(self) -> int:
        """Return the bytes that one batch may use."""
        if self.device.type != "cuda":
            return min(psutil.virtual_memory().available // 2, _CPU_BATCH_BYTES)
        unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return int(0.6 * (torch.cuda.mem_get_info(self.device)[0] + unused))

    @torch.no_grad()
    def _find_modules(self) -> None:
        """Find the blocks, their attention and the final norm, and measure the cache, with one forward pass."""
        from strictness.engine.cache import BatchCache

        decoder, checkpoint = self.module.get_decoder(), self.checkpoint
        envoys = {child: self.traced.get(path) for path, child in self.module.named_modules() if path}
        self._unembedding = envoys[self.module.get_output_embeddings()]
        stacks = (x for x in decoder.modules() if isinstance(x, torch.nn.ModuleList))
        stack = next((x for x in stacks if len(x) == checkpoint.num_layers), None)
        if stack is None:
            raise ValueError(f"found no list of {checkpoint.num_layers} decoder blocks")
        self.attention: dict[int, Any] = {}
        self.heads: dict[int, Any] = {}
        for layer in checkpoint.attention_layers:
            for child in [x for x in stack[layer].children() if type(x).__name__.endswith("Attention")][:1]:
                self.attention[layer] = envoys[child]
                for name in _OUTPUT_PROJECTIONS & dict(child.named_children()).keys():
                    self.heads[layer] = envoys[child.get_submodule(name)]
        # A decoder can also normalize its embeddings, so the final norm is identified by its input.
        parent = next(x for x in decoder.modules() if stack in x.children())
        norms = [envoys[x] for x in parent.children() if "Norm" in type(x).__name__]
        cache, outputs = BatchCache(self.module.config, 1, 2), []
        with self.trace(torch.ones(1, 2, dtype=torch.long), cache=cache, use_cache=True) as tracer:
            outputs.append(tracer.cache([*norms, *self.heads.values(), envoys[stack[-1]]], include_inputs=True))
        recorded = outputs.pop()
        last = recorded[envoys[stack[-1]].path].output
        self.blocks = [envoys[x] if torch.is_tensor(last) else TupleBlock(envoys[x]) for x in stack]
        last = last if torch.is_tensor(last) else last[0]
        inputs = [(x, recorded[x.path].input) for x in norms]  # a list, for a norm that is called more than once
        self.stream = self.blocks + [x for x, y in inputs if torch.is_tensor(y) and torch.equal(y.to(last), last)][:1]
        self.head_widths = {layer: recorded[x.path].input.shape[-1] for layer, x in self.heads.items()}
        self.token_bytes = sum(x.nbytes for tensors in cache.buffers.values() for x in tensors) // 2
        self.recurrent_bytes = sum(state.nbytes for *_, state in cache.get_recurrent_states())
