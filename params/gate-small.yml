# As params/gate.yml, for SmolLM2-1.7B and with fewer test requests. It made reports/results/smollm2-1.7b-gate.
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
datasets: [builtin]
name: smollm2-1.7b-gate
premises: 120
variants: 1
methods: [none, gate]
detection_only: true
free_requests: 60
ablation_pairs: 0
gate: {public_directory: public}
