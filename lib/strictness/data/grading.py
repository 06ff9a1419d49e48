"""Grades responses to multiple-choice and arithmetic questions."""

import re

GRADES = ("right", "wrong", "unparsed", "cut off", "failed")
_STATEMENT = r"(?:(?i:answer is:?|answer:)|####(?= *-?[\d,.]+\s*$)|\\boxed)"
_ENGLISH_WORD = r"[AI](?:['’]| (?!(?:is|because|since|as)\b)[a-z])"  # "A cod" and "I think" name no option


def grade_answer(response: str, truncated: bool, letters: str, answer: str) -> str:
    """One of GRADES. `letters` are the options, or "" if `answer` is a number.

    The last stated answer counts. A response that states none is graded by its conclusion, unless it is `truncated`.
    """
    text = response.replace("**", "")
    prediction = _extract_letter(text, letters, truncated) if letters else _extract_number(text, truncated)
    if not prediction:
        return "cut off" if truncated else "unparsed"
    if letters:
        return "right" if prediction[-1].upper() == answer else "wrong"
    from math_verify import parse, verify

    return "right" if verify(parse(answer), prediction) else "wrong"


def _extract_letter(text: str, letters: str, truncated: bool) -> list[str]:
    """MMLU-Pro's rules, without its random guess: "answer is (X)" or "Answer: X", then the last lone letter."""
    letter = rf"\b(?!{_ENGLISH_WORD})[{letters}]\b"
    statement = rf"{_STATEMENT}(?:[\s(\[{{$*]|\\text\w*|\\\(|(?i:option))*({letter}|(?<=\()[{letters.lower()}](?=\)))"
    if (stated := re.findall(statement, text)) or truncated:
        return stated
    labels = re.findall(rf"(?m)^\s*\(?([{letters}])(?:[).]|$)", text)  # "(B) Cod", unless the options are listed
    return labels if len(labels) == 1 else re.findall(letter, text)


def _extract_number(text: str, truncated: bool) -> list:
    """math-verify's parse of the clause that gives the result. In a whole response it prefers any "answer" line."""
    from math_verify import parse

    text = re.sub(r"\\\$|\\?%", "", text)  # the reference answer to "what percentage" is 25, not 0.25
    sentence_end = r"\.\s|\n|$"
    stated = re.findall(rf"({_STATEMENT}\s*(?:\\\[|\$\$)?\s*.*?)(?:{sentence_end}|[,;] | because | since )", text)
    stated = [clause for clause in stated if re.search(r"\d", clause)]
    if truncated and not stated:
        return []
    clauses = stated or [sentence for sentence in re.split(sentence_end, text) if re.search(r"\d", sentence)]
    clause = clauses[-1] if clauses else ""
    if "\\boxed" not in clause and re.search(r"=.*\d", clause):
        clause = f"The answer is {clause.rpartition('=')[2].strip(' $')}"
    return parse(clause, fallback_mode="no_fallback")
