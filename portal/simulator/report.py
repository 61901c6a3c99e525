"""A replay as one HTML file that needs nothing else, not even a network. It has the portal's stylesheet and charts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from html import escape
from itertools import accumulate
from typing import NamedTuple

from core.charts import COLOURS, BarSeries, render_bar_chart
from portal.settings.assets import ASSETS
from portal.simulator.figures import ReplayFigures
from portal.simulator.notes import describe_replay, notes_for_figures
from portal.simulator.replay import Replay
from portal.simulator.table import HEADINGS, table_rows
from turnwell.quantities import format_count, format_duration

_INTERVALS = 140  # the columns of a chart over time
_MAX_PROJECT_LABELS = 16
_MAX_LEFT_OUT_SHOWN = 100
_OTHERS = "All others"  # the projects for which no colour is left are drawn as one


class _Span(NamedTuple):
    start: float
    end: float
    amount: float


def render_report(replay: Replay, figures: ReplayFigures) -> str:
    cards = [_conclusion_card(figures), _card("By project", _table(HEADINGS, table_rows(figures), has_numbers=True))]
    if replay.runs:
        cards.append(_card("Mean wait by project", _wait_chart(figures), lead="In minutes."))
        cards += _timeline_cards(replay)
    left_out = figures["left_out"]
    if left_out:
        rows = [[str(job["line"]), job["id"], job["reason"]] for job in left_out[:_MAX_LEFT_OUT_SHOWN]]
        cards.append(_card(f"{format_count(len(left_out), 'job')} left out", _table(["Line", "Id", "Why"], rows)))
    lead = f"{figures['jobs']:,} jobs, with a restart cost of {replay.restart_cost:g} s."
    if "baseline" in figures:
        lead += " An arrow leads from the portal's present site to the changed one."
    paragraphs = "".join(f"<p>{escape(text)}</p>" for text in [lead, *notes_for_figures(figures)])
    stylesheet = (ASSETS / "static" / "turnwell" / "turnwell.css").read_text(encoding="utf-8")
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8"><title>Replay · Turnwell</title>'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><style>{stylesheet}</style></head>'
        f'<body><main><div class="page"><header class="heading"><div><h1>Replay</h1>{paragraphs}</div></header>'
        f"{''.join(cards)}</div></main></body></html>"
    )


def _card(title: str, body_html: str, lead: str = "") -> str:
    lead_html = f'<p class="muted">{escape(lead)}</p>' if lead else ""
    return f'<section class="card"><header><h2>{escape(title)}</h2>{lead_html}</header>{body_html}</section>'


def _conclusion_card(figures: ReplayFigures) -> str:
    lines = [describe_replay(figures), *figures.get("changes", [])] if "usage" in figures else []
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in lines)
    conclusion = f"<p><strong>{escape(figures['conclusion'])}</strong></p>"
    return _card("Conclusion", f'<div class="padded fields">{paragraphs}{conclusion}</div>')


def _table(headings: list[str], rows: list[list[str]], *, has_numbers: bool = False) -> str:
    """With `has_numbers`, all columns but the first are aligned as numbers."""
    attributes = ' class="number"' if has_numbers else ""

    def render_row(tag: str, cells: list[str]) -> str:
        first, *rest = map(escape, cells)
        rest_html = "".join(f"<{tag}{attributes}>{cell}</{tag}>" for cell in rest)
        return f"<tr><{tag}>{first}</{tag}>{rest_html}</tr>"

    body = "".join(render_row("td", row) for row in rows)
    return f"<table><thead>{render_row('th', headings)}</thead><tbody>{body}</tbody></table>"


def _wait_chart(figures: ReplayFigures) -> str:
    sides = {"Present site": figures["baseline"], "Changed site": figures} if "baseline" in figures else {"": figures}
    names = list(dict.fromkeys(project["name"] for side in sides.values() for project in side["projects"]))
    series = []
    for number, (label, side) in enumerate(sides.items()):
        minutes = {project["name"]: project["mean_wait_s"] / 60 for project in side["projects"]}
        series.append(BarSeries(label, f"colour-{number}", [minutes.get(name, 0) for name in names]))
    return render_bar_chart(
        series,
        names,
        unit="minutes",
        description="Mean wait by project. The table above has the figures.",
        is_stacked=False,
        max_labels=_MAX_PROJECT_LABELS,
    )


def _timeline_cards(replay: Replay) -> Iterator[str]:
    """The use of every pool over time, and then the number of jobs that wait, stacked by project."""
    projects = {run.job: replay.site.projects[replay.jobs[run.job].project.lower()].name for run in replay.runs}
    work = Counter[str]()
    for run in replay.runs:
        work[projects[run.job]] += round((run.end - run.start) * replay.amount_used(run))
    css_classes = {name: f"colour-{rank}" for rank, (name, _) in enumerate(work.most_common(COLOURS))}
    css_classes[_OTHERS] = "faint"

    use_by_pool: dict[str, dict[str, list[_Span]]] = defaultdict(lambda: defaultdict(list))
    waits: dict[str, list[_Span]] = defaultdict(list)
    requeued_at: dict[int, float] = {}  # by job: the end of its previous run
    for run in replay.runs:
        name = projects[run.job] if projects[run.job] in css_classes else _OTHERS
        queued_at = requeued_at.get(run.job, replay.jobs[run.job].submit_seconds)
        use_by_pool[run.pool.name][name].append(_Span(run.start, run.end, replay.amount_used(run)))
        waits[name].append(_Span(queued_at, run.start, 1))
        requeued_at[run.job] = run.end

    begin = min(replay.jobs[run.job].submit_seconds for run in replay.runs)
    interval_seconds = max(max(run.end for run in replay.runs) - begin, 1) / _INTERVALS
    labels = [format_duration(index * interval_seconds, parts=2) for index in range(_INTERVALS)]

    def render_card(title: str, spans: Mapping[str, list[_Span]], unit: str, capacity: int = 0) -> str:
        series = [
            BarSeries(name, css_class, _interval_means(spans[name], begin, interval_seconds))
            for name, css_class in css_classes.items()
            if name in spans
        ]
        chart = render_bar_chart(series, labels, unit=unit, description=f"{title}, by project.", capacity=capacity)
        lead = f"Mean number of {unit}, by time since the first submission."
        if capacity:
            lead += " The dotted line is the pool's size."
        return _card(title, chart, lead)

    for pool in replay.site.pools.values():
        if pool.name in use_by_pool:
            yield render_card(f"Use of {pool.name}", use_by_pool[pool.name], f"{pool.shapes.unit}s", pool.capacity)
    yield render_card("Jobs waiting", waits, "jobs")


def _interval_means(spans: Iterable[_Span], begin: float, interval_seconds: float) -> list[float]:
    """The mean of the spans' total amount in every interval."""
    changes = [0.0] * (_INTERVALS + 2)
    for start, end, amount in spans:
        for moment, change in (start, amount), (end, -amount):
            # A change counts in its own interval for the part of that which is left, and in full from the next one on.
            index, elapsed = divmod((moment - begin) / interval_seconds, 1)
            changes[int(index)] += change * (1 - elapsed)
            changes[int(index) + 1] += change * elapsed
    return [round(max(mean, 0), 2) for mean in accumulate(changes[:_INTERVALS])]
