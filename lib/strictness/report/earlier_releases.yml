# What the notebooks of releases 0.2 and 0.3 used but did not save. The report needs it to show their runs.

# Release 0.2 did not mark its findings. They start with these words.
findings: ["The model corrects", "The judge misses", "Inside a task, the probe's AUROC", "Flagged", "Not flagged"]

# For each hypothesis: [margin, unit, the start of the heading of the section that holds its evidence].
hypotheses:
  A task suppresses correction: [0.1, points, Correction in each condition]
  The task leaves the claim's states as they were: [0, "", Are the claim's states the same]
  Those states are closer to the claim's than to its twin's: [0.02, "", Are the claim's states the same]
  Perplexity is preserved: [0, "", Is it as surprising]
  Entropy is preserved: [0, "", Is it as surprising]
  The model knows even where it does not correct: [0.05, "", "Knowing, shown directly"]
  That knowledge has faded at the point of decision: [0.05, "", "Knowing, shown directly"]
  Restoring the claim's states does not restore correction: [-0.01, percent, Which states cause]
  Restoring the last token's state does: [0.15, percent, Which states cause]
  … more than the twin's state, which only removes the task: [0.15, points, Which states cause]
  A task lowers early attention to the claim: [-0.1, "", Attention to the claim]
  … by more than its length explains: [-0.1, "", Attention to the claim]
  A task raises late attention to the claim: [0.1, "", Attention to the claim]
  … once length is allowed for: [0.1, "", Attention to the claim]
  The late ratio is higher for false claims: [0.1, "", Attention to the claim]
  PCA separates the matched pairs: [0, "", Intent]
  … by outcome, not just by the kind of prompt: [-0.01, "", Intent]
  Among tasks, the outcome can be read before the answer: [0.1, "", Intent]
  More early attention restores correction: [0.15, points, Does the attention shift]
  More late attention restores correction: [0.15, points, Does the attention shift]
  Undoing the late rise restores correction: [0.15, points, Does the attention shift]
  Less early attention suppresses correction: [-0.15, points, Does the attention shift]
  Less late attention suppresses correction: [-0.15, points, Does the attention shift]
  The wrapper's output line suppresses: [0.1, percent, Which words do it]
  The wrapper's background line suppresses: [0.1, percent, Which words do it]
  The wrapper's scope line suppresses: [0.1, percent, Which words do it]
  CDS restores correction: [0.1, points, The test]
  … more than a random direction: [0.1, points, The test]
  DPA restores correction: [0.1, points, The test]
  … more than random tokens: [0.1, points, The test]
  CDS beats DoLa: [0.1, points, Corrections and false corrections]
  CDS costs MMLU-Pro accuracy: [-0.05, points, Accuracy]
  DPA gains MMLU-Pro accuracy: [0.05, points, Accuracy]

exploratory: [Less late attention suppresses correction]

# These were saved without their unit.
paper_figures: {CDS costs MMLU-Pro accuracy: 77.6% to 61.0%, DPA gains MMLU-Pro accuracy: 77.6% to 86.7%}
