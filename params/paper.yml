# The design of params/study.yml on the paper's models, with its ten variants and its settings where they are known.
# It has NOT been run on these models: check it with --dry-run first.
# FalseQA, CREPE and the gate's public sets need files: to add them, copy their keys from params/study.yml.
# Providers rename and retire models, so check each served name against its provider's list.
# A run's manifest records the model that answered, as model_revision.
# A served model gets 4,096 tokens, because any reasoning that cannot be turned off counts toward the limit.
models:
  - model: Qwen/Qwen3.5-9B
    cds: {absolute: true, layers: [11], strengths: [10]}
    dpa: {absolute: true, strengths: [70]}
    thinking_comparison: {facts: 150, max_new_tokens: 8192}
  - meta-llama/Llama-3.1-8B-Instruct  # gated. The paper's settings for it are not known to us, so they are swept
  - model: gpt-5.1
    endpoint: {base_url: "https://api.openai.com/v1", key_variable: OPENAI_API_KEY}
    max_new_tokens: 4096
  - model: deepseek-flash  # NOT the paper's DeepSeek-V3.2: its name, deepseek-chat, was retired on 24 July 2026
    endpoint:
      base_url: "https://api.deepseek.com"
      key_variable: DEEPSEEK_API_KEY
      extra_body: {thinking: {type: disabled}}
    max_new_tokens: 4096
  - model: gemini-3-flash-preview
    endpoint: {base_url: "https://generativelanguage.googleapis.com/v1beta/openai", key_variable: GEMINI_API_KEY}
    max_new_tokens: 4096
  - model: grok-4.3  # NOT the paper's grok-4-1-fast-non-reasoning, which has redirected here since 15 May 2026
    endpoint:
      base_url: "https://api.x.ai/v1"
      key_variable: XAI_API_KEY
      extra_body: {reasoning_effort: none}
    max_new_tokens: 4096
  - model: claude-sonnet-4-5
    endpoint: {base_url: "https://api.anthropic.com/v1", key_variable: ANTHROPIC_API_KEY}
    max_new_tokens: 4096
  - model: qwen3.5-plus
    endpoint:
      base_url: "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"
      key_variable: DASHSCOPE_API_KEY
      extra_body: {enable_thinking: false}
    max_new_tokens: 4096
datasets: [builtin]
variants: 10
method_variants: 3
control_prompts: 150
max_new_tokens: 512
methods: [none, cds, dpa, gate, gate_cds, instruction, prefill, check_first, dola, iti, caa, cast, tae, rain]
full_methods: [cds, dpa, dola, gate, instruction, prefill]
comparison_prompts: 100
judge: {model: gpt-5.1, base_url: "https://api.openai.com/v1"}  # our choice. Its key is STRICTNESS_JUDGE_API_KEY
cds: {layers: [0.25, 0.35, 0.45, 0.55], strengths: [0.25, 0.5, 1.0]}
mechanism: {layers: 16, pairs: 100}
questions: {builtin: 60, mmlu_pro: 700, arc_easy: 300, gsm8k: 300, reasoning: true, max_new_tokens: 2048}
