"""What a worker's courier calls. Both ends are Turnwell's own, so these routes are not public."""

from typing import Any

from django.db.models import Q
from django.http import StreamingHttpResponse
from django.urls import path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from experiments.callers import attempt_of
from experiments.entries import Completion, MetricLines, PartEntry, Removals
from experiments.metric_lines import read_lines
from experiments.services import checkpoints
from experiments.services.runs import log_metrics, run_of
from experiments.storage import Files
from turnwell.errors import NotFound
from workloads.data_entries import FileQuery
from workloads.file_response import download
from workloads.models import Checkpoint, Run
from workloads.streaming import Upload


class _ForCouriers(APIView):
    authentication_classes, permission_classes, throttle_classes, schema = [], [], [], None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        self.attempt = attempt_of(request)

    @property
    def run(self) -> Run:
        return run_of(self.attempt.workload)


class Progress(_ForCouriers):
    def get(self, request: Request) -> Response:
        return Response({"has_started": bool(self.attempt.started_at or self.attempt.outcome)})


class Metrics(_ForCouriers):
    def post(self, request: Request) -> Response:
        batch, unread = read_lines(MetricLines.parse(request.data))
        log_metrics(self.run, batch, unread)
        return Response({"note": ""})


class Restorable(_ForCouriers):
    def get(self, request: Request) -> Response:
        results = [
            {"id": each.key, "name": each.name, "files": [file for _, file in each.files().values()]}
            for each in checkpoints.to_restore(self.run)
        ]
        return Response({"results": results})


class RestoredFile(_ForCouriers):
    def get(self, request: Request, key: str) -> StreamingHttpResponse:
        path, run = FileQuery.parse(request.GET.dict()).path, self.run
        checkpoint = Checkpoint.objects.filter(Q(run=run) | Q(heirs=run)).kept().fetch(key)
        if not (found := checkpoint.files().get(path)):
            raise NotFound("The checkpoint has no such file.")
        return download(request._request, path, *Files(checkpoint.run).read(f"{found[0].folder}/{path}"))


class Parts(_ForCouriers):
    def post(self, request: Request) -> Response:
        return Response(
            {"id": checkpoints.begin_part(self.run, self.attempt.number, PartEntry.parse(request.data)).key}
        )


class OnePart(_ForCouriers):
    def put(self, request: Request, key: str) -> Response:
        checkpoints.receive_file(self.run, key, FileQuery.parse(request.GET.dict()).path, Upload(request._request))
        return Response({})

    def post(self, request: Request, key: str) -> Response:
        checkpoints.finish_part(self.run, key, is_complete=Completion.parse(request.data).complete)
        return Response({})


class Removed(_ForCouriers):
    def post(self, request: Request) -> Response:
        checkpoints.note_removals(self.run, Removals.parse(request.data).names)
        return Response({})


urlpatterns = [
    path("attempt/", Progress.as_view()),
    path("metrics/", Metrics.as_view()),
    path("checkpoints/", Restorable.as_view()),
    path("checkpoints/<key>/", RestoredFile.as_view()),
    path("parts/", Parts.as_view()),
    path("parts/<key>/", OnePart.as_view()),
    path("removals/", Removed.as_view()),
]
