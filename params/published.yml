# Repeats the run in reports/results/smollm2-1.7b, with today's gate. Its terms were not equal: see params/reference.yml for those.
# The public sets are read from public/, which git ignores. docs/running.md says where to get them.
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
datasets: [builtin-v1]
variants: 3
method_variants: 1
sweep_prompts: 32
control_prompts: 60
long_prompts: 50
max_new_tokens: 64
count_prefill: false
grid_extensions: 0
curve_prompts: 0
calibrations: published
methods: [none, cds, dpa, gate, gate_cds, instruction, prefill, check_first, dola, iti]
judge: local
temperature: 0
seed: 0
cds: {layers: [0.35, 0.45, 0.55], strengths: [0.3, 0.5, 0.75], variants: []}
dpa: {strengths: [0.1, 0.25, 0.5], localize: false}
iti: {pairs: 100, strengths: [5, 10, 15]}
mechanism: {layers: 8, facts: 120, pairs: 32}
questions:
  builtin: 12
  mmlu_pro: 280
  arc_easy: 300
  gsm8k: 50
  falseqa: 50
  files:
    mmlu_pro: public/mmlu_pro/test_sample_700.jsonl
    arc_easy: public/arc_easy/test.json
    gsm8k: public/gsm8k/test.jsonl
    falseqa: public/falseqa/test.csv
