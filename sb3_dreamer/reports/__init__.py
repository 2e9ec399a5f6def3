"""Seeing what a world model knows."""

from sb3_dreamer.reports.callback import ReportCallback
from sb3_dreamer.reports.heat_maps import HeatMapCallback

__all__ = ["HeatMapCallback", "ReportCallback"]
