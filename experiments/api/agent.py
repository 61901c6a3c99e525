"""Takes the lines of a metrics file from a worker's agent."""

from rest_framework.request import Request
from rest_framework.response import Response

from experiments.metrics.metrics_file import parse_metric_lines
from experiments.services.runs import log_metrics
from experiments.specs.metrics import MetricLines
from workloads import logs
from workloads.api.agent import AgentView


class AgentMetricsView(AgentView):
    def post(self, request: Request) -> Response:
        batch, unread = parse_metric_lines(MetricLines.parse(request.data), self._mask_secrets)
        log_metrics(self.run, batch, unread)
        return Response({})

    def _mask_secrets(self, text: str) -> str:
        return logs.masker_for(self.attempt.pk, self.attempt.key).mask_text(text)
