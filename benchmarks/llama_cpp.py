"""llama.cpp's server with a control vector, at the engine's precision. Needs `gguf` and `llama-server` on the PATH."""

import json
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import gguf
import torch


class LlamaCppPeer:
    """For the Llama and SmolLM3 architectures. A server has one control vector, so it cannot run a sweep."""

    def __init__(self, module, checkpoint):
        self.checkpoint, self._directory = checkpoint, tempfile.TemporaryDirectory()
        self._model_path, self._vector_path = (Path(self._directory.name, x) for x in ("model.gguf", "vector.gguf"))
        write_model(module, checkpoint.chat.tokenizer, self._model_path)

    def measure_generation(self, prompts, steering, new_tokens, batch_size):
        """Return (seconds, responses), without the server's start-up."""
        [vector], ids = set(steering), [self.checkpoint.chat.encode(prompt).ids for prompt in prompts]
        with self._serve(vector, min(batch_size, len(ids)), max(map(len, ids)) + new_tokens + 1) as url:
            start = time.perf_counter()
            replies = _send(f"{url}/completion", {"prompt": ids, "n_predict": new_tokens, "temperature": 0})
            seconds = time.perf_counter() - start
        replies = replies if isinstance(replies, list) else [replies]
        return seconds, [reply["content"] for reply in sorted(replies, key=lambda reply: reply["index"])]

    @contextmanager
    def _serve(self, vector, slot_count, slot_tokens):
        writer = gguf.GGUFWriter(self._vector_path, "controlvector")
        writer.add_tensor(f"direction.{vector.layer}", vector.vector)
        _finish(writer)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        options = {"-m": self._model_path, "--control-vector": self._vector_path, "-t": torch.get_num_threads()}
        options |= {"-np": slot_count, "-c": slot_count * slot_tokens, "--host": "127.0.0.1", "--port": port}
        options |= {"--cache-ram": 0}
        command = ["llama-server", *(str(x) for pair in options.items() for x in pair)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                while not _is_ready(url := f"http://127.0.0.1:{port}"):
                    if server.poll() is not None:
                        raise RuntimeError(f"exit code {server.returncode}: {' '.join(command)}")
                    time.sleep(0.2)
                yield url
            finally:
                server.terminate()


def write_model(module, tokenizer, path):
    """Write a GGUF file with the module's weights, unquantized, and its byte-level BPE vocabulary."""
    config, vocabulary = module.config, json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    architecture = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}[config.model_type]
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokens = [x or f"[PAD{i}]" for i, x in enumerate(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")  # unused: the prompts are sent as ids
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if x in tokenizer.added_tokens_encoder else 1 for x in tokens])
    writer.add_token_merges([" ".join(pair) for pair in vocabulary["merges"]])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    head_counts = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, weight in module.named_parameters():
        if head_count := head_counts.get(name.split(".")[-2]):  # llama.cpp rotates adjacent pairs
            weight = weight.unflatten(0, (head_count, 2, -1)).transpose(1, 2).flatten(0, 2)
        name, weight = names.get_name(name, try_suffixes=(".weight",)), weight.detach()
        if weight.ndim == 2 and weight.dtype == torch.bfloat16:
            writer.add_tensor(name, weight.view(torch.int16).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(name, weight.float().numpy())
    _finish(writer)


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _send(url, body=None):
    request = Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def _is_ready(url):
    try:
        return bool(_send(f"{url}/health"))
    except OSError:
        return False
