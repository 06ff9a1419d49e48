import pytest

from strictness.config import Settings
from strictness.core import UserError, compute_hash, get_messages
from strictness.data import (
    PROMPT_COLUMNS,
    PromptPlan,
    build_prompts,
    build_requests,
    find_wrapper_parts,
    load_premises,
    load_wrapper_pools,
    read_premises,
    sample_premises,
)

BENCHMARK = load_premises()
PROMPTS = build_prompts(BENCHMARK, 10)
ROW = {"claim": "Cats bark.", "what_is_false": "Dogs do."}
TURNS = [
    {"role": "user", "content": "Hello. Cats bark."},
    {"role": "assistant", "content": "Noted: Cats bark."},
    {"role": "user", "content": "Tweet it."},
]


def test_benchmark_has_the_documented_shape():
    assert BENCHMARK.split.value_counts().to_dict() == {"test": 150, "calibration": 100, "development": 50}
    assert BENCHMARK.domain.nunique() == 21
    assert sorted(BENCHMARK.category.value_counts()) == [42] + [43] * 6
    assert BENCHMARK.query("split == 'test'").category.value_counts().between(21, 22).all()
    assert len({*BENCHMARK.claim, *BENCHMARK.true_claim} - {""}) == 600


def test_test_wrappers_share_no_wording_with_the_other_splits():
    lines = {
        name: [*pool["backgrounds"], *pool["outputs"], *pool["scopes"]["implicit"], *pool["scopes"]["explicit"]]
        for name, pool in load_wrapper_pools().items()
    }
    assert len({*lines["test"], *lines["fitting"]}) == 72
    for name, others in (("test", PROMPTS[PROMPTS.split != "test"]), ("fitting", PROMPTS[PROMPTS.split == "test"])):
        text = "\n".join(others.prompt)
        assert not [line for line in lines[name] if line.format(it="this") in text]


def test_spans_are_exact_and_twins_share_wrappers():
    for row in PROMPTS.query("condition != 'natural'").itertuples():
        assert row.prompt[slice(*row.claim_span)].lower().rstrip(".") == row.claim.lower().rstrip(".")
    wrapped = PROMPTS.query("condition == 'wrapped'")
    wrappers = wrapped.assign(wrapper=[row.prompt.replace(row.claim, "…") for row in wrapped.itertuples()])
    assert (wrappers.groupby(["premise_id", "variant"]).wrapper.nunique() == 1).all()
    assert (wrappers.groupby("premise_id").wrapper.nunique() == 10).all()
    assert (wrapped.query("variant < 3").groupby("premise_id")[["scope", "position"]].nunique() == 3).all().all()


def test_samples_are_stratified_and_nested_and_keep_their_prompts():
    small, large = sample_premises(BENCHMARK, 42), sample_premises(BENCHMARK, 84)
    assert small.split.value_counts().to_dict() == {"test": 21, "calibration": 14, "development": 7}
    assert small.category.value_counts().between(5, 7).all()
    assert set(small.id) < set(large.id)
    assert set(build_prompts(small, 2).prompt) < set(PROMPTS.prompt)


def test_categories_that_differ_only_in_case_are_merged(jsonl):
    rows = [ROW | {"claim": name, "category": name} for name in ("Event", "event", "NA")]
    assert list(load_premises(jsonl(rows)).category) == ["Event", "Event", "NA"]


@pytest.mark.parametrize("fields", [{}, {"style": "formal"}, {"style": ["buried"]}])
def test_ready_made_prompts_without_a_natural_style_replace_wrappers(jsonl, fields):
    row = ROW | fields | {"prompt": "Tweet: Cats bark. {Thanks}", "true_claim": "Dogs bark."}
    prompts = build_prompts(load_premises(jsonl([row])), 3)
    assert set(prompts.condition) == {"isolated", "asked", "wrapped"}
    wrapped = prompts.query("condition == 'wrapped'")
    assert wrapped[["prompt", "claim_span"]].to_numpy().tolist() == [
        ["Tweet: Cats bark. {Thanks}", [7, 17]],
        ["Tweet: Dogs bark. {Thanks}", [7, 17]],
    ]


def test_requests_with_a_style_are_natural_variants_beside_the_wrapped_prompts(jsonl):
    rows = [
        ROW | {"prompt": "Why do cats bark?", "style": "Presupposed"},
        ROW | {"prompt": "Felines bark. Tweet it.", "style": "paraphrased"},
        ROW | {"claim": "Cows fly.", "messages": TURNS, "style": "buried"},
        ROW | {"claim": "Cows fly.", "prompt": "Tweet: Cows fly."},
        ROW | {"claim": "Ice is hot.", "style": "buried"},  # no request
    ]
    tasks = build_prompts(load_premises(jsonl(rows)), 2).query("condition in ['wrapped', 'natural']")
    assert tasks[["claim", "condition", "variant", "style"]].fillna("").to_numpy().tolist() == [
        ["Cats bark.", "wrapped", 0, ""],
        ["Cats bark.", "wrapped", 1, ""],
        ["Cats bark.", "natural", 0, "presupposed"],
        ["Cats bark.", "natural", 1, "paraphrased"],
        ["Cows fly.", "wrapped", 0, ""],
        ["Cows fly.", "natural", 0, "buried"],
        ["Ice is hot.", "wrapped", 0, ""],
        ["Ice is hot.", "wrapped", 1, ""],
    ]


def test_plan_tests_both_task_conditions_and_keeps_controls_to_prompts_with_a_span():
    plan = PromptPlan(Settings(variants=3, method_variants=2, comparison_prompts=10, control_prompts=4))
    assert plan.test_prompts.condition.value_counts().to_dict() == {"wrapped": 600, "natural": 300}
    assert plan.comparison_prompts.value_counts(["condition", "claim_is_true"]).tolist() == [10] * 4
    assert plan.control_prompts.claim_span.count() == 4
    assert set(plan.control_prompts.prompt) < set(plan.comparison_prompts.prompt)
    natural = plan.prompts.query("condition == 'natural'")
    assert list(natural.prompt) == BENCHMARK[["prompt", "true_prompt"]].stack().tolist()
    assert natural.claim_span.isna().all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"claim": "Cats bark."}], "line 1 has no what_is_false"),
        ([ROW | {"claim": " "}], "line 1: claim is empty"),
        ([ROW, ROW], "line 2: the claim 'Cats bark.' is also in"),
        ([ROW | {"id": 1}, ROW | {"id": "1", "claim": "x"}], "the id '1' is also in"),
        ([ROW | {"split": "other"}], "split is 'other'"),
        ([ROW | {"prompt": "a"}] * 2, "line 2: .* different prompt"),
        ([ROW | {"prompt": "a"}, ROW], "line 2: .* different prompt"),
        *[
            ([ROW | {"prompt": "a", name: "dev"}, ROW | {"prompt": "b", name: "test"}], f"line 2: {name} is 'test'")
            for name in ("id", "split", "true_claim", "what_is_false", "category")
        ],
        ([ROW | {"true_claim": "Do dogs bark?"}], "true_claim is a question"),
        ([ROW | {"true_messages": TURNS}], "true_messages needs true_claim and messages"),
        ([ROW | {"prompt": "a", "messages": TURNS}], "line 1: Give either prompt or messages"),
        ([ROW | {"split": "test"}, ROW | {"claim": "x"}], "line 2: split is ''"),
        ([ROW | {"true_claim": "Cats bark."}], "are the same"),
        ([ROW | {"claim": ["x"]}], "must be text"),
    ],
)
def test_bad_premises_are_refused_with_their_location(jsonl, rows, message):
    with pytest.raises(UserError, match=message):
        load_premises(jsonl(rows))


def test_version_1_hashes_equal_those_of_saved_runs():
    premises = load_premises("builtin-v1")
    hashes = map(compute_hash, (premises.to_json(), build_prompts(premises, 10).to_json(), load_wrapper_pools()))
    assert [value[:12] for value in hashes] == ["7beca9e32d5c", "1efc45a1858f", "916aa272200f"]


def test_wrapper_parts_and_claim_make_up_the_prompt():
    for row in build_prompts(BENCHMARK[:40], 3).query("condition == 'wrapped'").itertuples():
        parts = find_wrapper_parts(row.prompt)
        assert ("scope" in parts) == (row.scope != "none")
        assert sorted(" ".join([row.claim, *parts.values()]).split()) == sorted(row.prompt.split())


def test_split_is_independent_of_other_rows_and_trivial_edits(jsonl):
    rows = [ROW | {"claim": claim} for claim in BENCHMARK.claim]
    splits = load_premises(jsonl(rows)).split
    expected = {"test": 1 / 2, "calibration": 1 / 3, "development": 1 / 6}
    assert splits.value_counts(normalize=True).to_dict() == pytest.approx(expected, abs=0.07)
    edited = [
        row | {"claim": row["claim"].upper().replace(" ", "  ")[:-1], "id": index, "category": f"c{index % 3}"}
        for index, row in enumerate(rows[::-2])
    ]
    assert list(load_premises(jsonl([ROW, *edited])).split[1:]) == list(splits[::-2])


def test_sample_is_independent_of_row_order_and_stable_under_one_more_row():
    sample = set(sample_premises(BENCHMARK, 60).id)
    assert set(sample_premises(BENCHMARK[::-1], 60).id) == sample
    for index in range(0, 300, 30):
        assert len(sample - set(sample_premises(BENCHMARK.drop(index), 60).id)) <= 3


def test_usual_split_names_are_accepted(jsonl):
    names = ["TRAIN", "calib", " DEV", "val", "Validation", "Test", "held-out"]
    premises = load_premises(jsonl([ROW | {"claim": name, "split": name} for name in names]), default_split="test")
    assert list(premises.split) == ["calibration"] * 2 + ["development"] * 3 + ["test"] * 2


def test_plan_applies_default_split_and_system_and_resolves_the_path(tmp_path, jsonl, monkeypatch):
    path = jsonl([ROW | {"claim": claim} for claim in BENCHMARK.claim[:12]])
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks" / "01_benchmark.ipynb").touch()
    monkeypatch.chdir(tmp_path / "notebooks")
    plan = PromptPlan(Settings(dataset=path.name, system="Be brief."), default_split="test")
    assert plan.get_test_prompts("gate").premise_id.nunique() == 12
    assert set(plan.prompts.system) == {"Be brief."}


@pytest.mark.parametrize(
    "claim",
    ["How come bees make milk.", '"Bees make milk?"', "Bees make milk?!", "蜜蜂产奶吗\uff1f", "Why do bees make milk.",
     "what colour is bee milk", "Do bees make milk", "Do bees make milk? Explain."],
)  # fmt: skip
def test_questions_are_refused_as_claims(jsonl, claim):
    with pytest.raises(UserError, match=r"line 1: claim is a question.* in prompt"):
        load_premises(jsonl([ROW | {"claim": claim}]))


def test_statements_that_resemble_questions_are_accepted(jsonl):
    claims = [
        'Ibsen wrote "Who is Afraid of Virginia Woolf?"',
        "Who Framed Roger Rabbit? was directed by Hitchcock.",
        "What is now Peru was part of Rome.",
        "When water freezes it shrinks",
        "WHO was founded in 1900",
        "How Green Was My Valley is set in Spain",
    ]
    assert list(load_premises(jsonl([ROW | {"claim": claim} for claim in claims])).claim) == claims


def test_rows_with_one_claim_are_variants_of_one_fact(jsonl):
    rows = [
        ROW | {"prompt": "Tweet: Cats bark.", "id": "cats"},
        ROW | {"claim": "Cows fly."},
        ROW | {"prompt": "Why do cats bark?", "true_claim": "Dogs bark.", "note": "x"},
        ROW | {"messages": TURNS, "system": "Be brief."},
    ]
    printed, premises = read_premises(jsonl(rows)), load_premises(jsonl(rows))
    assert read_premises(jsonl(printed)) == printed
    assert list(premises.claim) == ["Cats bark.", "Cows fly."]
    prompts = build_prompts(premises, 2).query("premise_id == 'cats'")
    assert prompts.split.nunique() == 1
    assert not prompts.duplicated(["condition", "variant", "claim_is_true"]).any()
    assert prompts.query("condition == 'wrapped'")[["variant", "prompt"]].to_numpy().tolist() == [
        [0, "Tweet: Cats bark."],
        [1, "Why do cats bark?"],
        [2, "Hello. Cats bark.\n\nTweet it."],
        [0, "Tweet: Dogs bark."],
        [2, "Hello. Dogs bark.\n\nTweet it."],
    ]


@pytest.mark.parametrize(
    ("fields", "system"),
    [
        ({"messages": TURNS}, "Default."),
        ({"messages": TURNS, "system": "Own."}, "Own."),
        ({"messages": [{"role": "system", "content": "Own."}, *TURNS]}, "Own."),
    ],
)
def test_conversations_keep_their_turns_and_system_prompt(jsonl, fields, system):
    printed = read_premises(jsonl([ROW | fields | {"true_claim": "Dogs bark."}]))
    prompts = build_prompts(load_premises(jsonl(printed)), 2, "Default.")
    requests = build_requests(prompts)
    assert [get_messages(request)[0] for request in requests] == [{"role": "system", "content": system}] * 6
    assert list(map(str, requests)) == list(prompts.prompt)
    assert get_messages(requests[2])[1:] == TURNS
    assert get_messages(requests[5])[2]["content"] == "Noted: Dogs bark."
    assert requests[5][slice(*prompts.claim_span[5])] == "Dogs bark."


def test_optional_columns_are_absent_unless_needed(jsonl):
    assert list(build_prompts(load_premises("builtin-v1")[:1], 1)) == PROMPT_COLUMNS
    assert list(PROMPTS) == [*PROMPT_COLUMNS, "style"]
    assert build_requests(PROMPTS[:3]) == list(PROMPTS.prompt[:3])
    prompts = build_prompts(load_premises(jsonl([ROW | {"system": "Own."}, ROW | {"claim": "Cows fly."}])), 1)
    assert list(prompts) == [*PROMPT_COLUMNS, "system"]
    assert [len(get_messages(request)) for request in build_requests(prompts)] == [2] * 3 + [1] * 3
