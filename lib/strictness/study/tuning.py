"""The search for a method's setting: successive halving, then steps to better neighbours until the best is inside."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from strictness.analysis import rank_settings
from strictness.methods import Calibration, Candidates, Grid

Evaluate = Callable[[Candidates, pd.DataFrame], pd.DataFrame]  # returns each candidate's rows, with its `setting`
_ROUND_SHARES = (0.25, 0.5)  # of the prompts, before the last round, which has all
_MIN_ROUND_PROMPTS = 40
_MIN_FINALISTS = 3


@dataclass(frozen=True)
class Tuning:
    """The selected `calibration`, if any; the `sweep` of judged responses; its `ranking`; and a `summary` sentence."""

    calibration: Calibration | None
    sweep: pd.DataFrame
    ranking: pd.DataFrame
    summary: str


def rank_sweep(sweep: pd.DataFrame, requires_task: bool = True) -> pd.DataFrame:
    return rank_settings(sweep, ["setting", "strength"], requires_task)


def mark_chosen(sweep: pd.DataFrame, ranking: pd.DataFrame) -> pd.DataFrame:
    return sweep.assign(is_chosen=sweep.setting.isin(ranking.setting[:1]))


class SettingSearch:
    """After `run`, `candidates` holds every setting tried, and `edges` the axes on whose edge the best still lies."""

    def __init__(self, evaluate: Evaluate, prompts: pd.DataFrame, max_extensions: int) -> None:
        self._evaluate, self._prompts, self._max_extensions = evaluate, prompts, max_extensions
        self._rows: dict[str, pd.DataFrame] = {}
        self._first_count = 0
        self.candidates: Candidates = {}
        self.edges: list[str] = []

    def run(self, space: Candidates | Grid) -> pd.DataFrame:
        """Return the judged responses of every setting tried. One that was dropped early has fewer prompts."""
        if isinstance(space, Grid):
            self.candidates = {space.format_name(x): space.build_candidate(x) for x in space.list_points()}
        else:
            self.candidates = dict(space)
        self._first_count = len(self.candidates)
        if not self.candidates or self._prompts.empty:
            return self._evaluate({}, self._prompts).assign(strength=0)
        self._halve()
        if isinstance(space, Grid):
            self._climb(space)
        return self._get_sweep()

    def _halve(self) -> None:
        names = list(self.candidates)
        for count in (2 * int(share * len(self._prompts) / 2) for share in _ROUND_SHARES):  # even, to keep twins
            if count >= _MIN_ROUND_PROMPTS and len(names) > _MIN_FINALISTS:
                self._run_round(names, count)
                ranked = [name for name in rank_sweep(self._get_sweep()).setting if name in names] or names
                names = ranked[: max(_MIN_FINALISTS, -(-len(names) // 2))]
        self._run_round(names, len(self._prompts))

    def _climb(self, grid: Grid) -> None:
        """Stop when every neighbour of the best setting has answered all prompts. A tie does not move the best."""
        points = {grid.format_name(point): point for point in grid.list_points()}
        max_sizes = {name: len(axis.values) + self._max_extensions for name, axis in grid.axes.items()}
        while len(ranking := rank_sweep(self._get_sweep())):
            best = points[ranking.setting.iloc[0]]
            for name, value in grid.find_extensions(best).items():
                grid = grid.extend(name, value) if len(grid.axes[name].values) < max_sizes[name] else grid
            neighbours = {grid.format_name(point): point for point in grid.list_neighbours(best)}
            self.edges, points = list(grid.find_extensions(best)), points | neighbours
            if not (names := [name for name in neighbours if len(self._rows.get(name, ())) < len(self._prompts)]):
                return
            self.candidates |= {x: grid.build_candidate(points[x]) for x in names if x not in self.candidates}
            self._run_round(names, len(self._prompts))

    def _run_round(self, names: list[str], prompt_count: int) -> None:
        """The store supplies the responses of earlier rounds."""
        rows = self._evaluate({name: self.candidates[name] for name in names}, self._prompts[:prompt_count])
        self._rows |= {str(name): group for name, group in rows.groupby("setting", sort=False)}

    def _get_sweep(self) -> pd.DataFrame:
        """`extension` is 0 in the first grid, and then counts the added settings. `strength` defaults to the order."""
        tables = [
            self._rows[name].assign(
                extension=max(0, index + 1 - self._first_count),
                strength=calibration.values.get("strength", index),
            )
            for index, (name, calibration) in enumerate(self.candidates.items())
        ]
        return pd.concat(tables, ignore_index=True)
