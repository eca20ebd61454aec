"""A job's use over time, against what it asks for. A plot is 100 high, and one wide for each step."""

from typing import NamedTuple

from batchyard.reports import use
from batchyard.reports.models import JobUse
from batchyard.reports.use import Use
from batchyard_frontend.reports.figures import number, quantity

_TITLES = {"gpu": "GPUs", "gpu_memory": "GPU memory", "cpu": "CPU cores", "memory": "Memory"}


class UseChart(NamedTuple):
    name: str
    title: str
    width: int
    used: str  # these two are SVG paths
    asked: str
    top: str  # these three are amounts
    peak: str
    most_asked: str


def use_charts(row: JobUse) -> list[UseChart]:
    points, peaks = [each for _, each in use.points(row)], Use(*row.peaks)
    return [_chart(name, points, peaks) for name in _TITLES if getattr(peaks, name) is not None]


def describe(name: str, amount: float | None) -> str:
    return "" if amount is None else quantity("memory", int(amount)) if "memory" in name else number(amount)


def _chart(name: str, points: list[Use], peaks: Use) -> UseChart:
    most_asked = getattr(peaks, f"{name}_asked", None) or None
    top = max(getattr(peaks, name), most_asked or 0) or 1

    def heights(figure: str) -> list[tuple[int, float]]:
        amounts = (getattr(each, figure, None) for each in points)
        return [(x, min(100, 100 * amount / top)) for x, amount in enumerate(amounts) if amount]

    return UseChart(
        name,
        _TITLES[name],
        len(points),
        "".join(f"M{x} 100h1v-{height:.2f}h-1z" for x, height in heights(name)),
        "".join(f"M{x} {100 - height:.2f}h1" for x, height in heights(f"{name}_asked")),
        *(describe(name, each) for each in (top, getattr(peaks, name), most_asked)),
    )
