# The study of docs/preregistration.md. It takes days on a CPU: docs/running.md says how to run it in stages.
# The public sets are read from public/, which git ignores. docs/running.md and docs/gate.md say where to get them.
models:
  - model: HuggingFaceTB/SmolLM3-3B
    methods: [none, cds, dpa, gate, gate_cds, instruction, prefill, check_first, dola, iti, caa, cast, tae, rain]
    gate: {public_directory: public, layers: [0.45, 0.5, 0.54]}
    thinking_comparison: {facts: 50}
  - HuggingFaceTB/SmolLM2-1.7B-Instruct
  - model: allenai/OLMo-2-0425-1B-Instruct
    name: olmo-2-1b
datasets: [builtin]
dtype: float32
variants: 3
method_variants: 1
max_new_tokens: 384
methods: [none, cds, dpa, gate, instruction]
full_methods: [cds, dpa, dola, gate, instruction, prefill]
comparison_prompts: 40
sweep_prompts: 200
control_prompts: 60
curve_prompts: 0
free_requests: 130
judge: local
temperature: 0
seed: 0
cds: {variants: []}
gate: {public_directory: public}
mechanism: {layers: 8, facts: 120, pairs: 32}
questions:
  builtin: 12
  mmlu_pro: 280
  arc_easy: 300
  gsm8k: 50
  falseqa: 50
  crepe: 50
  files:
    mmlu_pro: public/mmlu_pro/test_sample_700.jsonl
    arc_easy: public/arc_easy/test.json
    gsm8k: public/gsm8k/test.jsonl
    falseqa: public/falseqa/test.csv
    crepe: public/crepe
