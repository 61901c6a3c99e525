"""A script for Determined's Core API. It crashes once, and goes on from its checkpoint."""

import os

import determined as det

info = det.get_cluster_info()
with det.core.init() as core:
    done = 0
    if info.latest_checkpoint:
        with core.checkpoint.restore_path(info.latest_checkpoint) as path:
            done = int((path / "done").read_text())
    print("from", done, "with", info.user_data["secrets"], os.environ["FROM_HOOK"])
    print("backwards", info.user_data["secrets"]["key"][::-1])  # the log masks the secret itself
    for operation in core.searcher.operations():
        for step in range(done + 1, operation.length + 1):
            core.train.report_training_metrics(step, {"x": step})
            core.train.report_validation_metrics(step, {"error": info.trial.hparams["scale"] / step})
            with core.checkpoint.store_path({"steps_completed": step}) as (path, _):
                (path / "done").write_text(str(step))
            operation.report_progress(step)
            assert step != 2 or done, "It crashes here."
        operation.report_completed(0)
