"""The best transformers loop that we can write: sorted, batched, with one steering vector a row through a hook."""

import torch


class TransformersPeer:
    """The hooks read persistent buffers, so that a compiled step stays valid when the vectors change."""

    def __init__(self, module, tokenizer, layers, max_rows):
        self.module, self.tokenizer = module, tokenizer
        tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
        shape = (max_rows, 1, module.config.get_text_config().hidden_size)
        self.vectors = {layer: torch.zeros(shape, device=module.device, dtype=module.dtype) for layer in layers}
        for layer, vectors in self.vectors.items():
            torch._dynamo.mark_static_address(vectors)

            def add_vectors(block, arguments, output, vectors=vectors):
                output[:, -1:] += vectors[: len(output)]

            module.get_decoder().layers[layer].register_forward_hook(add_vectors)

    def generate(self, prompts, steering, new_tokens, batch_size, **options):
        responses = {}
        for indices, inputs in self._encode_batches(prompts, batch_size):
            for layer, vectors in self.vectors.items():
                rows = [torch.tensor(steering[i].vector) * (steering[i].layer == layer) for i in indices]
                vectors[: len(rows), 0] = torch.stack(rows)
            ids = self.module.generate(**inputs, max_new_tokens=new_tokens, do_sample=False, **options)
            texts = self.tokenizer.batch_decode(ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
            responses |= dict(zip(indices, texts, strict=True))
        return [responses[index] for index in range(len(prompts))]

    @torch.no_grad()
    def extract(self, prompts, attention, batch_size):
        """Return the last token's states or attention rows of every layer, without computing logits."""
        self.module.set_attn_implementation("eager" if attention else "sdpa")
        results = []
        for _, inputs in self._encode_batches(prompts, batch_size):
            output = self.module.get_decoder()(
                **inputs,
                position_ids=(inputs.attention_mask.cumsum(1) - 1).clamp(min=0),
                use_cache=False,
                output_hidden_states=not attention,
                output_attentions=attention,
            )
            if attention:
                results.append(torch.stack([x[:, :, -1].mean(1) for x in output.attentions]).cpu())
            else:
                results.append(torch.stack([x[:, -1] for x in output.hidden_states]).cpu())
        self.module.set_attn_implementation("sdpa")
        return results

    def _encode_batches(self, prompts, batch_size):
        order = sorted(range(len(prompts)), key=lambda index: len(self.tokenizer.encode(prompts[index])))
        for start in range(0, len(order), batch_size):
            indices = order[start : start + batch_size]
            chats = [[{"role": "user", "content": prompts[index]}] for index in indices]
            inputs = self.tokenizer.apply_chat_template(
                chats, add_generation_prompt=True, padding=True, return_tensors="pt", enable_thinking=False
            )
            yield indices, inputs.to(self.module.device)
