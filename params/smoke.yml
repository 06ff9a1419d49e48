# Every notebook and every method on the smallest model, for the tests. Its results mean nothing.
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
datasets: [builtin]
premises: 12
variants: 1
sweep_prompts: 2
grid_extensions: 0
comparison_prompts: 1
control_prompts: 2
curve_prompts: 0
max_new_tokens: 8
methods: [none, cds, dpa, gate, gate_cds, instruction, prefill, check_first, dola, iti, caa, cast, tae, rain]
judge: local
judge_checks: 12
cds: {layers: [0.45], strengths: [0.25, 0.5], pairs: all, variants: []}  # this model has no matched pair
dpa: {strengths: [0.1, 0.25]}
gate: {pairs: 4}
free_requests: 2
ablation_pairs: 0
dola: {bands: [[0.8, 0.9]]}
iti: {pairs: 10, strengths: [5]}
tae: {pairs: 10, strengths: [5]}
caa: {pairs: 4, layers: [0.4], strengths: [1]}
cast: {pairs: 4, layers: [0.3], strengths: [0.1]}
rain: {tokens: 3, searches: 2, children: 2, rollout_tokens: 2}
mechanism: {layers: 3, pairs: 2}
questions: {builtin: 4, max_new_tokens: 8}
