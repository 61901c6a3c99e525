import pytest

from core.charts import Scale
from experiments.metrics.names import guess_goal
from tests.support.reported import report


def titles(page):
    return [series.key for _, series in page.context["charts"]]


def test_loss_comes_first_and_no_metric_is_left_out_silently(cast):
    others = {f"grad/{number}": [1, 2] for number in range(14)}
    key = report(cast.owner.submit(), epoch=[1], val_loss=[1], loss=[2, 1], **others)
    first, second, brief = (
        cast.viewer.browser.get(f"/workloads/{key}/results/?{query}") for query in ("", "page=2", "brief")
    )
    assert titles(first) + titles(second) == ["loss", "val_loss", *others, "epoch"]
    assert "Metrics 1 to 12 of 17" in first.text
    assert (titles(brief)[0], "These are 4 of 17 metrics" in brief.text) == ("loss", True)


def test_steps_are_read_as_typed_and_a_wrong_one_is_marked(cast):
    key = report(cast.owner.submit(), loss=range(1002))

    def shown(query):
        page = cast.viewer.browser.get(f"/workloads/{key}/results/?{query}")
        [(chart, _)] = page.context["charts"]
        return page.status_code, list(page.context["errors"]), chart and len(chart.lines[0].dots)

    assert shown("start=1,000") == shown("start=1+000") == (200, [], 3)
    assert shown("start=soon&end=4") == (200, ["start"], 4)
    assert shown("start=1001&end=4") == (200, ["end"], 2)
    assert shown("start=5000") == (200, [], None)
    page = cast.viewer.browser.get(f"/workloads/{key}/results/?start=soon").text
    assert ('value="soon"' in page, page.count('aria-invalid="true"')) == (True, 1)


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [
        (0, 1, "0 0.2 0.4 0.6 0.8 1"),
        (0.99991, 0.99996, "0.99991 0.99992 0.99993 0.99994 0.99995 0.99996"),
        (1000, 1002, "1,000 1,000.5 1,001 1,001.5 1,002"),
        (0, 5000, "0 1,000 2,000 3,000 4,000 5,000"),
        (2e9, 2e9 + 10, " ".join(f"2,000,000,{step:03}" for step in range(0, 11, 2))),
    ],
)
def test_an_axis_has_the_digits_that_tell_its_labels_apart(low, high, labels):
    margin = (high - low) / 100
    assert [tick.label for tick in Scale(low - margin, high + margin).vertical_ticks()] == labels.split()


def test_a_name_says_which_way_is_better():
    names = "train/loss", "valLoss", "top5_acc", "eval_f1", "loss_scale", "lr", "accumulated"
    assert [guess_goal(name) for name in names] == ["lowest", "lowest", "highest", "highest", None, None, None]
