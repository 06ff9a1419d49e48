import copy

import torch
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

from strictness.judge import freeze_classifier


def test_frozen_classifier_gives_the_same_logits_and_projects_positions_once():
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "hidden_size": 16, "pooler_hidden_size": 16, "intermediate_size": 8}
    positions = {"position_buckets": 4, "pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm"}
    options = {"relative_attention": True, "share_att_key": True, "initializer_range": 0.5}
    config = DebertaV2Config(num_hidden_layers=2, num_attention_heads=2, **sizes, **positions, **options)
    plain = DebertaV2ForSequenceClassification(config).eval()
    frozen, calls = freeze_classifier(copy.deepcopy(plain), "cpu"), []
    frozen.deberta.encoder.layer[1].attention.self.key_proj.linear.register_forward_hook(lambda *_: calls.append(1))
    shapes = [(1, 8), (3, 5), (1, 8)]  # 8 tokens have the shape of the position embeddings
    for ids in (torch.randint(1, 20, shape) for shape in shapes):
        torch.testing.assert_close(frozen(ids).logits, plain(ids).logits, atol=1e-4, rtol=0)
    assert len(calls) == len(shapes) + 1
