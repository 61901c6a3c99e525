"""Uses MLflow's client as a person would, and prints what it finds."""

import json
import pathlib

import mlflow

client = mlflow.MlflowClient()
project = client.get_experiment_by_name("llm").experiment_id
[run] = client.search_runs([project], "metrics.accuracy > 0.5 and params.rate = '0.1'", order_by=["metrics.loss"])
key = run.info.run_id
second = mlflow.register_model(f"runs:/{key}/model", "doubler")
client.set_registered_model_alias("doubler", "champion", second.version)
files = pathlib.Path(mlflow.artifacts.download_artifacts(run_id=key, artifact_path="files", dst_path="."))
found = {
    "run": [run.info.run_name, run.info.status, len(run.data.params), run.data.tags["note"], run.data.metrics["loss"]],
    "history": [str(point.value) for point in client.get_metric_history(key, "loss")],
    "artifacts": [each.path for each in client.list_artifacts(key, "deep")],
    "files": {path.name: path.read_text() for path in files.iterdir()},
    "children": [each.info.run_name for each in client.search_runs([project], f"tags.mlflow.parentRunId = '{key}'")],
    "experiments": "llm" in [each.name for each in client.search_experiments()],
    "versions": [each.version for each in client.search_model_versions("name = 'doubler'")],
    "aliases": client.search_registered_models(filter_string="name LIKE 'doub%'")[0].aliases,
    "prediction": mlflow.pyfunc.load_model("models:/doubler@champion").predict(21),
}
print(json.dumps(found))
