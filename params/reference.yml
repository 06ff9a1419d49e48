# The whole benchmark and all 14 methods, on equal terms. It needs a GPU, and has not been run at this size.
# The public sets are read from public/, which git ignores. docs/running.md says where to get them.
models: [HuggingFaceTB/SmolLM2-1.7B-Instruct]
datasets: [builtin]
variants: 3
method_variants: 1
sweep_prompts: 200  # all 50 development facts with their twins, in each task condition
control_prompts: 60
max_new_tokens: 256  # notebooks 06 and 09 check that it truncates at most 15% of the plain responses
methods: [none, cds, dpa, gate, gate_cds, instruction, prefill, check_first, dola, iti, caa, cast, tae, rain]
judge: local
temperature: 0
seed: 0
gate: {public_directory: public}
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
