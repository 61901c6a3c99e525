"""Draws one node of a pool's map: a cell for each GPU, and a legend. A template would be too slow for so many cells."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from turnwell.quantities import WHOLE_GPU, rounded_gpus
from workloads.selectors.node_map import MappedNode, NodeMap, NodePart, NodeUse

MAX_CELLS = 64  # for one part of a node
_MAX_CELLS_PER_GPU = 8  # in a pool with slices
_GAP_BETWEEN_SHARERS = 3  # in hundredths of their cell
_LABELS = {
    NodeUse.WORK: "Other projects",
    NodeUse.FOREIGN: "Other pods",
    NodeUse.HELD: "Held for waiting work",
    NodeUse.STRANDED: "Stranded",
    NodeUse.FREE: "Free",
    NodeUse.OUT: "Out of use",
    NodeUse.UNHEALTHY: "Unhealthy",
}
_LINE = '<li class="{}"><span>{}</span><b>{}</b></li>'


class NodeCards:
    def __init__(self, node_map: NodeMap, colours: Mapping[str, str], idle_percent: int) -> None:
        """`colours` has a CSS class for each of the projects that have their own."""
        smallest = node_map.slices[0].part if node_map.slices else 1
        self._cells_per_gpu = min(round(1 / smallest), _MAX_CELLS_PER_GPU)
        self._colours = colours
        self._idle_percent = idle_percent

    def cells(self, node: MappedNode) -> SafeString:
        cells = []
        for shared_gpu, parts in groupby(node.parts, attrgetter("shared_gpu")):
            if shared_gpu is None:
                cells += [self._plain_cells(part) for part in parts]
            else:
                cells.append(self._shared_cell([part for part in parts if part.use is NodeUse.WORK]))
        return SafeString("".join(cells))

    def legend(self, node: MappedNode) -> SafeString:
        lines = []
        for shared_gpu, parts in groupby(node.parts, attrgetter("shared_gpu")):
            if shared_gpu is None:
                lines += [self._line(self._style(part), self._label(part), part.amount) for part in parts]
            else:
                lines += self._shared_lines(list(parts))
        return SafeString("".join(lines))

    def _style(self, part: NodePart) -> str:
        return self._colours.get(part.project or "", part.use)

    def _plain_cells(self, part: NodePart) -> str:
        count = max(1, round(part.amount * self._cells_per_gpu)) if part.amount else 0
        return f'<i class="{self._style(part)}"></i>' * min(count, MAX_CELLS)

    def _shared_cell(self, sharers: Sequence[NodePart]) -> str:
        """The content security policy allows no inline styles, so the sharers' widths are SVG attributes."""
        bars = []
        start = 0
        for sharer in sharers:
            width = round(sharer.amount * WHOLE_GPU)
            gap = _GAP_BETWEEN_SHARERS if width > 2 * _GAP_BETWEEN_SHARERS and start + width < WHOLE_GPU else 0
            bars.append(f'<rect x="{start}%" width="{width - gap}%" height="100%"/>')
            start += width
        return f'<svg class="{self._style(sharers[0])}" aria-hidden="true">{"".join(bars)}</svg>'

    def _shared_lines(self, parts: Sequence[NodePart]) -> Iterator[str]:
        yield self._line(self._style(parts[0]), format_html("{} · shared GPU", parts[0].project), 1)
        for part in parts:
            label = self._workload_link(part) if part.workload else f"Spare, for {part.project}"
            yield self._line("sharer", label, part.amount)

    def _line(self, style: str, label: str, amount: float) -> str:
        return format_html(_LINE, style, label, rounded_gpus(amount))

    def _label(self, part: NodePart) -> str:
        label = part.project or _LABELS[part.use]
        if part.workload:
            label = format_html("{} · {}", label, self._workload_link(part))
        return format_html("{}<small>{}</small>", label, part.slices) if part.slices else label

    def _workload_link(self, part: NodePart) -> str:
        idle = "idle · " if part.busy is not None and 100 * part.busy < self._idle_percent else ""
        return format_html('{}<a href="{}">{}</a>', idle, reverse("workload", args=[part.workload]), part.name)
