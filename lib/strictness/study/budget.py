"""The rule for a run's token budget: it may truncate at most 15% of the plain model's development responses."""

from strictness.analysis import estimate_rate, list_task_conditions
from strictness.study.study import Study

_MAX_TRUNCATED = 0.15


def check_token_budget(study: Study) -> tuple[bool, str]:
    """Return whether the methods are compared under the rule in every task condition, and a sentence that says why."""
    settings, development = study.settings, study.baseline.query("split == 'development'")
    conditions = list_task_conditions(development)
    rates = {name: estimate_rate(development[development.condition == name], "truncated") for name in conditions}
    is_met = bool(rates) and all(rate.value <= _MAX_TRUNCATED for rate in rates.values())
    sentence = f"There is no development prompt on which to check the budget of {settings.max_new_tokens} tokens."
    if rates:
        shares = " and ".join(f"{rate} of {name} prompts" for name, rate in rates.items())
        verdict = "within" if is_met else "above"
        sentence = (
            f"On development, the budget of {settings.max_new_tokens} tokens truncates the plain model on {shares}, "
            f"which is {verdict} the {_MAX_TRUNCATED:.0%} allowed{'' if is_met else ': raise max_new_tokens'}."
        )
    if not settings.count_prefill:
        sentence += " A prefill does not count toward it (count_prefill is false), which favours methods that use one."
    return is_met and settings.count_prefill, sentence
