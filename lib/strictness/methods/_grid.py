"""Grids of settings that the search can extend, and the settings along a method's curve."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from strictness.methods._calibration import Calibration, Candidates

Point = tuple[float, ...]  # one value for each axis
_CURVE_FACTORS = (0.5, 0.75, 1.5, 2)


@dataclass(frozen=True)
class Axis:
    """The first `values` of one parameter, and the `bounds` of its extension. A single value is never extended.

    With `is_linear`, as for layers, the next value is as far from the edge as its neighbour is. Otherwise it has the
    same ratio to the edge.
    """

    values: Sequence[float]
    bounds: tuple[float, float] = (0, math.inf)
    is_linear: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", sorted(set(self.values)))

    def find_extension(self, value: float) -> float | None:
        """Return the next value beyond `value`, if that is at an edge and not at a bound."""
        if len(self.values) < 2 or value not in (self.values[0], self.values[-1]):
            return None
        inner = self.values[1] if value == self.values[0] else self.values[-2]
        beyond = 2 * value - inner if self.is_linear or not inner else float(f"{value**2 / inner:.3g}")
        beyond = min(max(beyond, self.bounds[0]), self.bounds[1])
        return None if self.values[0] <= beyond <= self.values[-1] else beyond


def build_layer_axis(layers: Sequence[int], layer_count: int) -> Axis:
    return Axis(layers, (0, layer_count - 1), is_linear=True)


@dataclass(frozen=True)
class Grid:
    """`build` takes one value for each of `axes`, by name, and returns that setting. List the strength last."""

    build: Callable[..., Calibration]
    axes: dict[str, Axis]

    def list_points(self) -> list[Point]:
        """Ordered by the last axis first, so that weaker settings win ties."""
        return sorted(itertools.product(*(axis.values for axis in self.axes.values())), key=lambda point: point[::-1])

    def list_neighbours(self, point: Point) -> list[Point]:
        return [
            (*point[:index], value, *point[index + 1 :])
            for index, axis in enumerate(self.axes.values())
            for position, value in enumerate(axis.values)
            if abs(position - axis.values.index(point[index])) == 1
        ]

    def find_extensions(self, point: Point) -> dict[str, float]:
        """Return the next value of each axis on whose edge `point` lies."""
        beyond = {
            name: axis.find_extension(value) for (name, axis), value in zip(self.axes.items(), point, strict=True)
        }
        return {name: value for name, value in beyond.items() if value is not None}

    def extend(self, name: str, value: float) -> "Grid":
        return replace(self, axes=self.axes | {name: replace(self.axes[name], values=[*self.axes[name].values, value])})

    def format_name(self, point: Point) -> str:
        return ", ".join(f"{name} {value:g}" for name, value in zip(self.axes, point, strict=True))

    def build_candidate(self, point: Point) -> Calibration:
        return self.build(**dict(zip(self.axes, point, strict=True)))


def scale_strength(calibration: Calibration, key: str = "alpha") -> Candidates:
    """Return `calibration` with its value `key` from half to twice as large."""
    values = calibration.values
    return {f"× {x:g}": replace(calibration, values=values | {key: x * values[key]}) for x in _CURVE_FACTORS}
