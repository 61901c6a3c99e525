"""What-ifs, and a past for them to replay."""

import io
from datetime import timedelta
from unittest.mock import patch

from django.utils import timezone

from portal.whatif import replay_process, runner
from tests.support.history import ran
from workloads.models import Workload


def contended_past():
    """Each project of the cast sent two 1-hour jobs of 8 GPUs to h100 at once. The pool has room for two."""
    start = timezone.now() - timedelta(hours=5)
    for project in "llm", "vision", "ranking":
        for _ in range(2):
            ran(start, start + timedelta(hours=1), gpus=8, project=project)
    Workload.objects.update(created_at=start)


def replay_in_process(what_if_id):
    """Runs the task without starting a process, which takes a second."""

    def replay(what_if):
        text = io.StringIO()
        runner._write_input(what_if, text, runner._Heartbeat(what_if))
        messages = []
        replay_process.replay_input(io.BytesIO(text.getvalue().encode()), messages.append)
        return messages[-1]["answer"]

    with patch.object(runner, "_replay", replay):
        runner.run_what_if(int(what_if_id))
