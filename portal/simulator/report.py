"""A replay as one HTML file that needs nothing else, not even a network."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from itertools import accumulate
from typing import Any

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from portal.settings.assets import ASSETS
from portal.simulator.notes import notes_for_figures
from portal.simulator.replay import Replay
from portal.simulator.table import HEADINGS, table_rows
from turnwell.quantities import format_count

_POINTS = 400
_MAX_SERIES = 10  # the smaller projects are drawn as one
_MAX_LEFT_OUT = 100
_COLOURS = [
    "#4c78a8",
    "#f58518",
    "#54a24b",
    "#e45756",
    "#72b7b2",
    "#d9b000",
    "#b279a2",
    "#ff9da6",
    "#9d755d",
    "#6f63bb",
    "#9a9a9a",
]

Span = tuple[float, float, int]  # from, to, and how much


def render_report(result: Replay, figures: dict[str, Any]) -> str:
    charts = {"Mean wait by project": _waits(figures), **dict(_timelines(result))} if result.runs else {}
    options = {"displaylogo": False, "responsive": True, "displayModeBar": False}
    sections = [
        _card("By project", _table(HEADINGS, table_rows(figures), numbers=True)),
        *(
            _card(
                title, chart.to_html(full_html=False, include_plotlyjs=False, config=options, div_id=f"chart-{index}")
            )
            for index, (title, chart) in enumerate(charts.items())
        ),
    ]
    if left_out := figures["left_out"]:
        rows = [[str(job["line"]), job["id"], job["reason"]] for job in left_out[:_MAX_LEFT_OUT]]
        sections.append(_card(f"{format_count(len(left_out), 'job')} left out", _table(["Line", "Id", "Why"], rows)))
    lead = f"{figures['jobs']:,} jobs, with a restart cost of {result.restart_cost:g} s."
    lead += " An arrow leads from the portal's present site to the changed one." if "baseline" in figures else ""
    notes = "".join(f"<p>{escape(note)}</p>" for note in notes_for_figures(figures))
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><title>Replay · Turnwell</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<style>{(ASSETS / 'static' / 'turnwell' / 'turnwell.css').read_text(encoding='utf-8')}</style>"
        f'<script>{get_plotlyjs()}</script></head><body><main><div class="page">'
        f'<header class="heading"><div><h1>Replay</h1><p>{lead}</p>{notes}</div></header>{"".join(sections)}'
        "</div></main></body></html>"
    )


def _card(title: str, body: str) -> str:
    return f'<section class="card"><header><h2>{escape(title)}</h2></header>{body}</section>'


def _table(headings: list[str], rows: list[list[str]], *, numbers: bool = False) -> str:
    def row(tag: str, cells: list[str]) -> str:
        kinds = ["", *[' class="number"' if numbers else ""] * (len(cells) - 1)]
        return (
            "<tr>"
            + "".join(f"<{tag}{kind}>{escape(cell)}</{tag}>" for kind, cell in zip(kinds, cells, strict=True))
            + "</tr>"
        )

    return (
        f"<table><thead>{row('th', headings)}</thead><tbody>{''.join(row('td', each) for each in rows)}</tbody></table>"
    )


def _chart(x_title: str, y_title: str) -> Any:
    axis = {"gridcolor": "rgba(128,128,128,.2)", "zeroline": False, "automargin": True}
    layout = {
        "template": "none",
        "height": 340,
        "margin": {"l": 64, "r": 24, "t": 16, "b": 56},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"family": "system-ui, sans-serif", "color": "#7a808a"},
        "colorway": _COLOURS,
        "xaxis": {"title": {"text": x_title}, **axis},
        "yaxis": {"title": {"text": y_title}, "rangemode": "tozero", **axis},
    }
    return go.Figure(layout=layout)


def _waits(figures: dict[str, Any]) -> Any:
    chart = _chart("", "Minutes").update_xaxes(type="category")
    sides = {"Present site": figures["baseline"], "Changed site": figures} if "baseline" in figures else {"": figures}
    for label, side in sides.items():
        names, waits = (
            zip(*((each["name"], each["mean_wait_s"]) for each in side["projects"]), strict=True)
            if side["projects"]
            else ((), ())
        )
        chart.add_bar(name=label, x=names, y=[round(wait / 60, 1) for wait in waits])
    return chart


def _timelines(result: Replay) -> Iterator[tuple[str, Any]]:
    begin, end = min(result.jobs[run.job].submit for run in result.runs), max(run.end for run in result.runs)
    unit, seconds = (
        ("Days", 86400) if end - begin > 3 * 86400 else ("Hours", 3600) if end - begin > 7200 else ("Minutes", 60)
    )
    step = max(end - begin, 1) / _POINTS
    times = [round((index + 0.5) * step / seconds, 4) for index in range(_POINTS)]

    def project_of(job: int) -> str:
        return result.site.projects[result.jobs[job].project.lower()].name

    work: Counter[str] = Counter()
    for run in result.runs:
        work[project_of(run.job)] += round((run.end - run.start) * run.charge)
    colours = {name: _COLOURS[rank] for rank, (name, _) in enumerate(work.most_common(_MAX_SERIES))}

    used: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    waiting: dict[str, list[Span]] = defaultdict(list)
    ready: dict[int, float] = {}
    for run in result.runs:
        label = name if (name := project_of(run.job)) in colours else "the others"
        used[run.pool.name][label].append((run.start, run.end, run.charge))
        waiting[label].append((ready.get(run.job, result.jobs[run.job].submit), run.start, 1))
        ready[run.job] = run.end

    def stacked(y_title: str, series: dict[str, list[Span]]) -> Any:
        chart = _chart(unit, y_title).update_layout(showlegend=True)
        for label in (label for label in [*colours, "the others"] if label in series):
            colour = colours.get(label, _COLOURS[-1])
            levels = _levels(series[label], begin, step)
            chart.add_scatter(name=label, x=times, y=levels, stackgroup="all", line={"width": 0, "color": colour})
        return chart

    for pool in result.site.pools.values():
        if pool.name in used:
            chart = stacked(f"{pool.shapes.unit}s", used[pool.name])
            yield (
                f"Use of {pool.name}",
                chart.add_hline(pool.capacity, line={"dash": "dot", "color": "#7a808a", "width": 1}),
            )
    yield "Jobs waiting", stacked("Jobs", waiting)


def _levels(spans: Iterable[Span], begin: float, step: float) -> list[float]:
    """The mean of what is held in each interval."""
    changes = [0.0] * (_POINTS + 2)
    for start, end, amount in spans:
        for moment, change in (start, amount), (end, -amount):
            index, part = divmod((moment - begin) / step, 1)
            changes[int(index)] += change * (1 - part)
            changes[int(index) + 1] += change * part
    return [round(max(level, 0), 2) for level in accumulate(changes[:_POINTS])]


report = render_report  # MOVED
