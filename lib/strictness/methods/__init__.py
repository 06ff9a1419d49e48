"""The methods, one module each, and their registry. docs/adding-a-method.md describes what a module defines."""

from strictness.methods._calibration import Calibration, Candidates, FitContext
from strictness.methods._grid import Axis, Grid, build_layer_axis, scale_strength
from strictness.methods._registry import (
    Method,
    get_method_attribute,
    get_method_order,
    get_method_title,
    is_baseline,
    is_main_method,
    list_dependencies,
    list_methods,
    list_runnable_methods,
    load_method,
    resolve_methods,
)

__all__ = [
    "Axis", "Calibration", "Candidates", "FitContext", "Grid", "Method", "build_layer_axis", "get_method_attribute",
    "get_method_order", "get_method_title", "is_baseline", "is_main_method", "list_dependencies", "list_methods",
    "list_runnable_methods", "load_method", "resolve_methods", "scale_strength",
]  # fmt: skip
