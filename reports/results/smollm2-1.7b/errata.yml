# Corrections to the prose and captions of the notebooks that release 0.2.0 executed. The report applies them.
# They change no result. Remove a notebook's entries when it is executed again.
02_judge:
  - {text: Counts on the fresh responses., replacement: "Counts of the fresh responses by their reference label and the judge's, for false claims and for twins."}
  - {text: "The same, by kind of method.", replacement: "Counts of the fresh responses by their reference label and the judge's, for each kind of method."}
  - {text: A good judge is far right, replacement: "The share of corrections that the judge calls right, by their reference label. A good judge is far right"}
04_knowing:
  - {text: cosine with the claim alone., replacement: "cosine between a claim's state alone and, inside a task, that of the same claim, its twin and an unrelated claim. The x axis is (layer + 1) / 24, for layers 2, 5, 8, 11, 14, 17, 20 and 23."}
  - {text: Each point is a claim. Points along the diagonal are as surprising in a task as alone., replacement: "Each claim's log perplexity and entropy inside a task (wrapped) against its value alone. A claim with the same value on both axes is as surprising in both."}
  - {text: A line above both controls, replacement: "How well a probe at each position tells false claims from their twins, by condition. The x axis is (layer + 1) / 24, so layer 11 is at 0.5 and layer 14 at 0.625. A line above both controls"}
  - {text: Lines that coincide, replacement: "The AUROC inside a task of probes that were trained in each condition, by (layer + 1) / 24. At the claim's end the three lines hide each other. Lines that coincide"}
  - {text: We take it at every layer, replacement: We take it at 8 of the 24 layers}
  - {text: "Above zero, a patch", replacement: "The change in the first token's log odds after each patch, by (layer + 1) / 24. Above zero, a patch"}
  - {text: Whole responses after each patch., replacement: "The share of whole responses that correct the claim after a patch at layer 8, 14 or 20. A line that is not visible lies under another."}
05_attention:
  - {text: "Attention to the claim, ", replacement: "The last token's attention to the claim in a task, as a multiple of that alone, by (layer + 1) / 24: "}
  - {text: Each point is a prompt., replacement: "The first two principal components of each prompt's last state, at layers 8, 14 and 23. Twins are drawn over their false claims."}
  - {text: "On the left, a line for twins", replacement: "How well the last token's state separates two kinds of prompt, by (layer + 1) / 24. On the left, the twins' line hides that of the false claims, and a line for twins"}
  - {text: Compare each edit of the claim, replacement: The share of responses that correct the claim after each edit of the attention. Compare each edit of the claim}
  - {text: A part that suppresses would, replacement: The share of suppressed prompts that are corrected once a part of the wrapper is removed or replaced by filler. A part that suppresses would}
06_cds:
  - {text: Development prompts., replacement: "Right corrections, false corrections and broken text on the development prompts, by strength and layer."}
  - {text: Test prompts., replacement: "The share of test claims disputed inside a task by the plain model, CDS and its controls."}
  - &sweep {text: false correctionbroken, note: "n = 32 counts all responses. The correction rate rests on the 16 false claims, and the false correction rate on their 16 twins."}
07_dpa:
  - {text: Development prompts., replacement: "Right corrections, false corrections and broken text on the development prompts, by strength."}
  - {text: δ finds the claim only, replacement: The precision and recall with which each choice of tokens locates the claim. δ finds the claim only}
  - {text: Test prompts., replacement: "The share of test claims disputed inside a task by the plain model, DPA and its controls."}
  - *sweep
08_gate:
  - {text: Test prompts., replacement: "The share of test claims disputed inside a task by the plain model, the gate and its controls."}
  - {text: The nearer a curve is, replacement: "False against true requests flagged at every threshold, with and without the second stage. The nearer a curve is"}
  - {text: promptflaggedresponselabelright, note: "Rows 2, 4, 7 and 8 hold true claims. So rows 7 and 8, which are labelled corrected, are false corrections."}
  - *sweep
09_comparison:
  - {text: Test prompts in a task., replacement: The share of false claims and of true twins that each method disputes inside a task.}
  - {text: A method must be far right in both panels, replacement: "The share of suppressed prompts that each method corrects rightly, and of its corrections that do the task. A method must be far right in both panels"}
  - {text: Up is more corrections, replacement: Corrections against false corrections at each swept setting of each method. Up is more corrections}
  - {text: Suppressed prompts with room to finish., replacement: "The share of suppressed prompts that are rightly corrected, and whose task is done, with a limit of 256 tokens."}
  - {text: Questions that people wrote. A, replacement: "The share of FalseQA's false premises and sound questions that each method disputes. A"}
  - *sweep
10_side_effects:
  - {text: A method that harms the text, replacement: "The share of each method's responses to true twins that are broken, and of their word trigrams that are repeated. A method that harms the text"}
  - {text: A method that loses the task, replacement: "The share of each method's responses to true twins that are cut off, and that do the task. A method that loses the task"}
