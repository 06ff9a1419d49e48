"""Helpers for the study in `notebooks/`: prompts, steered generation, judging and statistics."""

import os

# PyTorch reads this at its first allocation. Huge pages make a 1.7B model load three times faster on Linux.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
