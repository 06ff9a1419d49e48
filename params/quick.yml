# `make study`: every notebook at a small size, with too few responses to rank the methods.
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
datasets: [builtin]
premises: 36
variants: 1
method_variants: 1
comparison_prompts: 6
control_prompts: 2
free_requests: 12
# For another model, or if you set a key that they depend on, they are fitted. `gate: {pairs: 60}` then saves time.
calibrations: published
# Published calibrations bring their run's budget: 64 tokens after any prefill.
# For equal terms, at several times the cost, see params/reference.yml.
grid_extensions: 0
curve_prompts: 0
cds: {variants: []}
methods: [none, cds, dpa, gate]
judge: local
temperature: 0
seed: 0
mechanism: {layers: 4, facts: 18, pairs: 1}
questions: {builtin: 6, max_new_tokens: 64}
