"""The HTML report of finished runs."""

from strictness.report.pages import save_headline
from strictness.report.site import describe_report_command, render_report

__all__ = ["describe_report_command", "render_report", "save_headline"]
