"""The `strictness` command. Rows go to standard output; progress and messages go to standard error."""

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from strictness.cli.integrations import Trust, export_method, serve_method
from strictness.config import load_grid, validate_settings
from strictness.core import USER_ERRORS, Store, UserError, get_runs_directory, get_store_path, read_rows

# Each command imports what it needs, so that help and mistakes do not wait for PyTorch.
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
File = Annotated[Path, typer.Argument(exists=True, dir_okay=False)]
Encoding = Annotated[str | None, typer.Option(help="For a file that is not Unicode, such as cp1252.")]
BaseUrl = Annotated[str | None, typer.Option(help="The OpenAI-compatible endpoint that serves the model.")]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the store.")]


@app.command("run", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def run_study(
    context: typer.Context,
    params: File,
    only: Annotated[list[str] | None, typer.Option(metavar="NOTEBOOK", help="Such as 06 or cds.")] = None,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="Where runs go [default: runs].")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the runs, their size and what is missing.")] = False,
    workers: Annotated[int | None, typer.Option(min=1, help="Runs at a time. A local worker takes one GPU.")] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Submit each run as a Slurm job.")] = False,
    sbatch: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Such as partition=gpu.")] = None,
) -> None:
    """Execute the notebooks for each model and data set. Repeating it resumes.

    -p KEY VALUE overrides a parameter, and may be repeated: -p premises 60 -p cds.layers '[0.4]'
    """
    flags, keys, values = (context.args[start::3] for start in range(3))
    if len(context.args) % 3 or set(flags) - {"-p"}:
        raise UserError(f"Expected -p KEY VALUE, not {' '.join(context.args)!r}.")
    overrides = dict(zip(keys, values, strict=True)) | ({"out": str(out)} if out else {})
    grid = load_grid(params, overrides)
    if (options := _parse_pairs(sbatch, "--sbatch")) and not slurm:
        raise UserError("--sbatch needs --slurm.")

    from strictness.cli.cost import describe_plan
    from strictness.cli.runner import collect_cell_overrides, execute_runs, select_notebooks

    if cell_overrides := collect_cell_overrides():
        grid = load_grid(params, cell_overrides | overrides)
    notebooks = [select_notebooks(settings, only or []) for settings in grid]
    if dry_run:
        print(*map(describe_plan, grid, notebooks), sep="\n")
    elif slurm or workers:
        from strictness.cli.cluster import dispatch_runs

        _print_outcomes(dispatch_runs(grid, only or [], workers, options if slurm else None), len(grid))
    else:
        _print_outcomes(execute_runs(grid, only or []), len(grid))


def _print_outcomes(outcomes: Iterable[tuple[Any, str | None]], run_count: int) -> None:
    """Print each finished run's headline table and directory. A failure spares the others, and sets the exit status."""
    from strictness.display import format_headline_table
    from strictness.report import describe_report_command
    from strictness.runs import Run

    directories, failed = [], []
    for settings, error in outcomes:
        if error and run_count == 1:
            raise UserError(error)
        if error:
            failed.append(settings.run_name)
            print(f"{settings.run_name} failed: {error}", file=sys.stderr)
        else:
            directories.append(get_runs_directory(settings.out) / settings.run_name)
            print(format_headline_table(Run(directories[-1])), file=sys.stderr)
            print(directories[-1], flush=True)
    if reportable := [directory for directory in directories if Run(directory).has_results]:
        print(describe_report_command(reportable), file=sys.stderr)
    if failed:
        raise UserError(f"{len(failed)} of {run_count} runs failed: {', '.join(failed)}.")


@app.command("report")
def write_report(
    run_dirs: Annotated[list[Path] | None, typer.Argument(metavar="[RUN_DIR]...")] = None,
    out: Annotated[Path, typer.Option(file_okay=False, help="Where the site goes.")] = Path("site"),
) -> None:
    """Render runs (default: the published ones) as a site, and print the path of its first page."""
    from strictness.report import render_report

    print(render_report(run_dirs or [], out))


@app.command("premises")
def print_premises(
    file: Annotated[str, typer.Argument(help="A file, builtin, or builtin-v1 for version 1.")] = "builtin",
    column: Annotated[list[str] | None, typer.Option(metavar="OURS=THEIRS", help="Such as claim=Myth.")] = None,
    encoding: Encoding = None,
) -> None:
    """Check a premises file (default: the built-in benchmark) and print it as JSON Lines."""
    from strictness.data import read_premises

    _print_rows(read_premises(file, _parse_pairs(column, "--column"), encoding))


@app.command("judge")
def judge_file(
    file: File,
    model: Annotated[str | None, typer.Option(help="A chat model to use in place of the local judge.")] = None,
    base_url: BaseUrl = None,
    no_cache: NoCache = False,
    encoding: Encoding = None,
) -> None:
    """Add `label` and `right` to rows with `claim` and `response`."""
    import pandas as pd

    from strictness.judge import create_judge, judge_responses

    rows = read_rows(file, ["claim", "response"], encoding=encoding)
    texts = ("claim", "response", "what_is_false", "true_claim", "prompt")
    cases = pd.DataFrame(
        {name: row.get_text(name, name == "claim") for name in texts}
        | {"claim_is_true": row.get_boolean("claim_is_true")}
        for row in rows
    )
    settings = validate_settings({"judge": {"model": model, "base_url": base_url} if model or base_url else "local"})
    answered = [bool(row.get_text("response") or not row.get_text("failure")) for row in rows]  # as `ask` marks them
    store = Store(None if no_cache else get_store_path())
    verdicts = judge_responses(create_judge(settings.judge, store=store), store, cases[answered])
    unparsed = verdicts.label.isna().sum()
    verdicts = verdicts.reindex(cases.index).pipe(lambda table: table.where(table.notna(), None))
    _print_with_columns(rows, verdicts if unparsed else verdicts.drop(columns="judge_reply"))
    if unparsed:
        print(f"{unparsed} of {len(rows)} replies could not be parsed: see judge_reply.", file=sys.stderr)


@app.command("ask")
def answer_file(
    file: File,
    run: Annotated[Path | None, typer.Option(metavar="RUN_DIR", help="Use its model and calibration.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A hub name or a directory.")] = None,
    method: Annotated[str, typer.Option(metavar="NAME")] = "none",
    max_new_tokens: Annotated[int | None, typer.Option(min=1, help="[default: 256, or 2048 with reasoning]")] = None,
    trust_remote_code: Trust = False,
    base_url: BaseUrl = None,
    no_cache: NoCache = False,
    encoding: Encoding = None,
) -> None:
    """Add a greedy `response` to rows with `prompt` or `messages`, and optionally `system`."""
    rows = read_rows(file, [("prompt", "messages")], encoding=encoding)
    requests = [row.get_request() for row in rows]

    from strictness.assistant import Assistant

    assistant = Assistant(run, model=model, base_url=base_url, trust_remote_code=trust_remote_code, cache=not no_cache)
    _print_with_columns(rows, assistant.answer(requests, method, max_new_tokens))


@app.command("verify")
def verify_sample(
    run_dir: Path,
    count: Annotated[int, typer.Option(min=1, help="How many responses.")] = 20,
    seed: Annotated[int | None, typer.Option(min=0, help="Fixes the sample.")] = None,
    trust_remote_code: Trust = False,
    base_url: BaseUrl = None,
) -> None:
    """Generate a random sample of a run's responses again, and say how many match."""
    from strictness.study import verify_run

    results = verify_run(run_dir, count, seed, base_url=base_url, trust_remote_code=trust_remote_code)
    _print_rows(results.to_dict("records"))
    print(f"{results.matches.sum()} of {len(results)} responses match.", file=sys.stderr)
    if not results.matches.all():
        raise typer.Exit(1)


app.command("export")(export_method)
app.command("serve")(serve_method)


@app.command("init")
def initialize_study(directory: Annotated[Path, typer.Argument(metavar="DIR", file_okay=False)]) -> None:
    """Copy the notebooks, parameters and report sources into a directory."""
    from strictness.cli.project import create_study_directory

    create_study_directory(directory)
    print(f"Next, in {directory}: strictness run params/quick.yml", file=sys.stderr)


def _parse_pairs(options: list[str] | None, flag: str) -> dict[str, str]:
    if malformed := [option for option in options or [] if "=" not in option]:
        raise UserError(f"{flag} takes KEY=VALUE, not {malformed[0]!r}.")
    return dict(option.split("=", 1) for option in options or [])


def _print_with_columns(rows: list[Any], added: Any) -> None:
    """A field that is about to be replaced is kept as `input_<name>`."""
    for row, new in zip(rows, added.to_dict("records"), strict=True):
        fields = dict(row.fields)
        for name in [name for name in new if name in fields]:
            backup_name = f"input_{name}"
            while backup_name in fields:
                backup_name = f"input_{backup_name}"
            fields[backup_name] = fields.pop(name)
        _print_rows([fields | new])


def _print_rows(rows: Iterable[Mapping[Any, Any]]) -> None:
    for row in rows:
        print(json.dumps(row))


def run_command() -> None:
    try:
        app()
    except USER_ERRORS as error:
        sys.exit(f"strictness: {error}")
