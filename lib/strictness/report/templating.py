"""The Jinja environment of the pages in templates/. Every expression is escaped unless it is marked `safe`."""

import json
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from strictness import analysis, display, judge, methods


def wrap_raw_html(html: str) -> Markup:
    """Wrap `html` in a Markdown block that Quarto passes through."""
    return Markup(f"```{{=html}}\n{html}\n```")


def describe_method(name: str) -> str:
    """Return the first paragraph of the method's docstring, or "" if its module is absent or has none."""
    module = methods.get_method_attribute(name, "module", None)
    return " ".join(((module and module.__doc__) or "").strip().split("\n\n")[0].split())


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("strictness.report"),
    finalize=lambda value: value if isinstance(value, Markup) else display.escape_text(value),
    undefined=jinja2.StrictUndefined,
    extensions=["jinja2.ext.do"],
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["table"] = lambda rows: wrap_raw_html(display.format_table_html(rows))
_ENVIRONMENT.filters["sentence"] = lambda text: wrap_raw_html(display.format_sentence_html(" ".join(text.split())))
_ENVIRONMENT.filters["raw_html"] = wrap_raw_html
_ENVIRONMENT.tests["baseline"] = methods.is_baseline
_ENVIRONMENT.tests["control"] = lambda name: bool(analysis.split_method_name(name)[1])
_ENVIRONMENT.globals["describe_method"] = describe_method
_ENVIRONMENT.globals.update(analysis=analysis, display=display, judge=judge, methods=methods, pd=pd, to_json=json.dumps)


def render_template(name: str, **context: Any) -> str:
    return _ENVIRONMENT.get_template(f"{name}.jinja").render(context)


def render_macro(name: str, *arguments: Any) -> str:
    """Call a macro of templates/macros.jinja."""
    return str(getattr(_ENVIRONMENT.get_template("macros.jinja").module, name)(*arguments))
