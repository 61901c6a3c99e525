"""Uses MLflow's client as a training script would."""

import pathlib
import tempfile

import mlflow


class Doubler(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        return model_input * 2


mlflow.set_experiment("a name of its own")
with mlflow.start_run(run_name="first"), tempfile.TemporaryDirectory() as folder:
    mlflow.log_param("rate", 0.1)
    mlflow.log_params({f"p{index}": index for index in range(150)})
    mlflow.set_tag("note", "<b>kept as text</b>")
    for step, loss in enumerate([3, 2, float("nan"), 1]):
        mlflow.log_metric("loss", loss, step=step)
    mlflow.log_metrics({"accuracy": 0.9, "spike": float("inf")}, step=3, synchronous=False)
    pathlib.Path(folder, "empty").touch()
    pathlib.Path(folder, "a b%ü.txt").write_text("odd name")
    mlflow.log_artifacts(folder, "files")
    mlflow.log_dict({"a": 1}, "deep/er/config.json")
    mlflow.pyfunc.log_model("model", python_model=Doubler(), registered_model_name="doubler", pip_requirements=[])
    with mlflow.start_run(nested=True, run_name="fold"):
        mlflow.log_metric("loss", 7)
