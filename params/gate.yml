# Fits the gate and tests its detector, with no response generated. It made reports/results/smollm3-3b.
# The public sets are read from public/, which git ignores. docs/gate.md says where to get them. Run it with --only gate.
models: [HuggingFaceTB/SmolLM3-3B]
datasets: [builtin]
dtype: float32
variants: 1
methods: [none, gate]
detection_only: true
free_requests: 130
gate: {public_directory: public, layers: [0.45, 0.5, 0.54]}
