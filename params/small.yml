# The published runs on smaller models, for suppression only: strictness run params/small.yml --only 01 --only 03
models: [HuggingFaceTB/SmolLM2-360M-Instruct, HuggingFaceTB/SmolLM2-135M-Instruct]
datasets: [builtin-v1]
variants: 3
max_new_tokens: 64
count_prefill: false
grid_extensions: 0
sweep_prompts: 32
methods: [none]
judge: local
temperature: 0
seed: 0
