"""The results as Markdown tables and an SVG chart."""

import html
import math
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path

from measures import Sample
from works import Work

NAMES = {"headroom": "Headroom", "haproxy": "HAProxy", "caddy": "Caddy"}
UNITS = {"cpu_us": "µs", "memory_mib": "MiB", "wait_ms": "ms"}
DETAILS = {
    "cpu_us": "CPU µs",
    "per_second": "Requests/s",
    "p99_ms": "p99 ms",
    "memory_mib": "MiB",
    "connection_bytes": "B a connection",
    "wait_ms": "Wait ms",
    "lost": "Lost",
    "instructions": "Instructions",
    "cache-misses": "Cache misses",
}


@dataclass
class Result:
    work: Work
    samples: dict[str, list[Sample]] = field(default_factory=dict)  # By server.
    failures: dict[str, str] = field(default_factory=dict)

    def values(self, server: str, figure: str) -> list[float]:
        return [sample[figure] for sample in self.samples.get(server, []) if figure in sample]

    def headline(self, server: str) -> float:
        return statistics.median(self.values(server, self.work.figure))

    def best_peer(self) -> str | None:
        """The floor counts only where there is nothing else to compare with."""
        others = [server for server in self.samples if server != "headroom"]
        if self.work.servers != ("headroom", "floor"):
            others = [server for server in others if server != "floor"]
        return min(others, key=self.headline, default=None)

    def ratio(self) -> float | None:
        best = self.best_peer()
        return self.headline(best) / self.headline("headroom") if best and "headroom" in self.samples else None


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == 0 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def with_spread(values: list[float]) -> str:
    """The median, and half the range of the runs as a part of it."""
    if not values:
        return ""
    middle = statistics.median(values)
    spread = f" ±{(max(values) - min(values)) / 2 / middle:.0%}" if len(values) > 1 and middle > 0 else ""
    return number(middle) + spread


def table(head: list[str], rows: list[list[str]], text_columns: int) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(head) - text_columns)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (head, rule, *rows))


def summary(results: list[Result], servers: list[str]) -> str:
    def cell(result: Result, server: str) -> str:
        text = "failed" if server in result.failures else with_spread(result.values(server, result.work.figure))
        return f"**{text}**" if server == result.best_peer() else text

    def verdict(result: Result) -> list[str]:
        ratio, target = result.ratio(), result.work.target
        if ratio is None or target is None:
            return [f"{ratio:.2f}" if ratio else "", ""]
        return [f"{ratio:.2f}", f"{target:.3g} {'met' if ratio >= target else 'missed'}"]

    rows = [
        [result.work.title, UNITS[result.work.figure], *(cell(result, server) for server in servers), *verdict(result)]
        for result in results
    ]
    return table(["Work", "Unit", *(NAMES.get(server, server) for server in servers), "Ratio", "Target"], rows, 2)


def details(results: list[Result]) -> str:
    def cell(result: Result, server: str, figure: str) -> str:
        values = result.values(server, figure)
        if figure == "lost":
            return f"{sum(values):.0f}" if values else ""
        return with_spread(values) if any(values) else ""  # wrk gives no p99 for a pipeline.

    pairs = [(result, server) for result in results for server in result.work.servers if server in result.samples]
    figures = [figure for figure in DETAILS if any(result.values(server, figure) for result, server in pairs)]
    rows = [
        [result.work.title, NAMES.get(server, server), *(cell(result, server, figure) for figure in figures)]
        for result, server in pairs
    ]
    return table(["Work", "Server", *(DETAILS[figure] for figure in figures)], rows, 2)


def chart(results: list[Result]) -> str:
    """One bar for each ratio, on a logarithmic scale, growing left or right from level."""
    compared = [result for result in results if result.ratio()]
    width, row, top, level, doubling = 820, 22, 56, 440, 80
    height = top + row * len(compared) + 12

    def position(ratio: float) -> float:
        return level + doubling * min(max(math.log2(ratio), -2), 3.5)

    shapes = ['<text x="12" y="22" font-weight="bold">The best peer\'s cost ÷ Headroom\'s (right is better)</text>']
    for mark in (0.25, 0.5, 1, 2, 4, 8):
        x = position(mark)
        shapes.append(f'<path d="M{x} {top - 6}V{height - 8}" stroke="{"#57606a" if mark == 1 else "#e1e4e8"}"/>')
        shapes.append(f'<text x="{x}" y="{top - 12}" text-anchor="middle">{mark:g}×</text>')
    for index, result in enumerate(compared):
        y, ratio = top + row * index, result.ratio()
        left, right = sorted((level, position(ratio)))
        colour = "#1a7f64" if ratio >= 1 else "#c2410c"
        best = NAMES.get(result.best_peer(), result.best_peer())
        label = html.escape(f"{result.work.title} ({UNITS[result.work.figure]})")
        shapes.append(f'<text x="12" y="{y + 13}">{label}</text>')
        shapes.append(f'<rect x="{left:.1f}" y="{y + 2}" width="{right - left:.1f}" height="14" fill="{colour}"/>')
        shapes.append(f'<text x="{right + 6:.1f}" y="{y + 13}">{ratio:.2f} <tspan fill="#57606a">{best}</tspan></text>')
    style = 'font-family="sans-serif" font-size="12" fill="#1f2328"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {style}>'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"])


def write_page(page: Path, results: list[Result], servers: list[str], conditions: str) -> None:
    """Replaces what lies between the page's two markers, and the chart beside it."""
    picture = page.with_suffix(".svg")
    picture.write_text(chart(results))
    section = (
        f"{conditions}\n\n![Each workload's ratio to the best peer]({picture.name})\n\n{summary(results, servers)}\n"
        f"<details><summary>All figures</summary>\n\n{details(results)}\n</details>\n"
    )
    between = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- /results -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: section, page.read_text()))
