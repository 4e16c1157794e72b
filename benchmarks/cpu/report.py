"""Writes the measurements as Markdown tables and as an SVG chart."""

import math
import statistics
from collections.abc import Callable, Iterable
from xml.sax.saxutils import escape

from .measure import PEERS, TEGULA, Figures, Row

_SERVING = {
    "changing": "Time when the length changes on every call, over the same lengths repeated",
    "batch": "Time of batch 80 over batch 8",
    "calls_per_s": "Eight callers: calls a second",
    "p99_ms": "Eight callers: p99 latency, ms",
    "call_us": "A whole call of a one-op model, µs",
}
_COLORS = ["#2b7bba", "#e08a1e"]


def _table(titles: list[str], rows: Iterable[list[str]]) -> str:
    lines = [titles, ["---", *["--:"] * (len(titles) - 1)], *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.{2 + (value < 1)}f}"


def _mean(rows: list[Row], ratio: Callable[[Row], float]) -> str:
    """Each model has one vote, however many inputs it has."""
    models = {row.case.model for row in rows}
    votes = (statistics.geometric_mean(ratio(row) for row in rows if row.case.model == it) for it in models)
    return f"**{statistics.geometric_mean(votes):.2f}**"


def table(rows: list[Row], peers: list[str]) -> str:
    def cells(row: Row) -> list[str]:
        times = (_figure(row.warm.median(it)) if it in row.warm.rounds[0] else "fails" for it in [TEGULA, *peers])
        memory = " / ".join(_figure(row.memory.median(it)) for it in [TEGULA, peers[0]])
        return [row.case.name, *times, f"{row.warm.lead():.2f}", f"{row.cold.lead():.2f}", memory, f"{row.error:.0e}"]

    times = [f"{name}, ms" for name in ["Tegula", *(PEERS[peer] for peer in peers)]]
    titles = ["Model and input", *times, "Warm", "Cold", f"Peak MiB, Tegula / {PEERS[peers[0]]}", "Error"]
    means = [_mean(rows, lambda row: row.warm.lead()), _mean(rows, lambda row: row.cold.lead())]
    memory = _mean(rows, lambda row: 1 / row.memory.lead_over(peers[0]))
    return _table(titles, [*map(cells, rows), ["Geometric mean", *[""] * len(times), *means, memory, ""]])


def serving_table(model: str, figures: dict[str, Figures]) -> str:
    lines = (
        [title, _figure(figures[TEGULA][key]), _figure(figures["onnxruntime"][key])] for key, title in _SERVING.items()
    )
    return _table([f"From Python, {model}", "Tegula", PEERS["onnxruntime"]], lines)


def chart(rows: list[Row], peers: list[str], threads: int) -> str:
    """A bar for each row and peer, which grows from 1 on a logarithmic axis, so that a loss looks as large as a win."""
    left, width, top, bar = 210, 520, 64, 12
    pitch = bar * len(peers) + 10
    bottom = top + pitch * len(rows)
    doublings = [math.log2(row.warm.lead_over(peer)) for row in rows for peer in row.warm.peers]
    low, high = math.floor(min(*doublings, -0.5) - 0.2), math.ceil(max(*doublings, 0.5) + 0.2)

    def x(ratio: float) -> float:
        return round(left + width * (math.log2(ratio) - low) / (high - low), 1)

    def label(at: float, y: float, words: str, anchor: str = "start", color: str = "#222") -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}" fill="{color}">{escape(words)}</text>'

    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        label(left, 22, f"A peer's time over Tegula's: warm run, {threads} threads. Above 1, Tegula is faster."),
        *(label(left + 130 * n, 44, f"■ {PEERS[peer]}", color=_COLORS[n]) for n, peer in enumerate(peers)),
    ]
    for tick in (2.0**power for power in range(low, high + 1)):
        shapes.append(f'<path d="M{x(tick)} {top - 6}V{bottom}" stroke="{"#222" if tick == 1 else "#ddd"}"/>')
        shapes.append(label(x(tick), bottom + 16, f"{tick:g}", "middle"))
    for position, row in enumerate(rows):
        y = top + pitch * position
        shapes.append(label(left - 10, y + pitch // 2 - 1, row.case.name, "end"))
        for n, lead in ((peers.index(peer), row.warm.lead_over(peer)) for peer in row.warm.peers):
            shapes.append(f'<path d="M{x(1)} {y + bar * n}H{x(lead)}v{bar - 1}H{x(1)}z" fill="{_COLORS[n]}"/>')
            offset, anchor = (4, "start") if lead >= 1 else (-4, "end")
            shapes.append(label(round(x(lead) + offset, 1), y + bar * n + 10, f"{lead:.2f}", anchor))
    size = f'width="{left + width + 30}" height="{bottom + 30}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])
