"""Seeing what a world model knows."""

from sb3_dreamer.reports.callback import ReportCallback

__all__ = ["ReportCallback"]
