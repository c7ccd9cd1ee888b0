from pathlib import Path

import pytest

from jarilo.cli.workflow_file import sample_names
from jarilo.storage import read_snapshot
from tests.workflows.nets import blobs, dense

ALL = ("sgd", "adamw", "lamb", "lans")
SAMPLES = {
    "fashion_mlp": (535_818, "test_accuracy", ALL),
    "fashion_cnn": (824_458, "test_accuracy", ALL),
    "fashion_autoencoder": (66_656, "test_rmse", ALL),
    "fashion_by_hand": (48, "test_rmse", ("sgd",)),
}


@pytest.mark.parametrize("sample", sample_names())
def test_each_sample_in_the_folder_has_a_graph_or_asks_for_what_it_needs(jarilo, fashion, sample):
    reads_fashion = sample.startswith("fashion_")
    done = jarilo("graph", sample, *(["--data", fashion] if reads_fashion else []))
    if reads_fashion or done.status == 0:
        assert done.out.startswith("digraph")
    else:
        assert (done.status, f"{sample} needs --" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("sample", "optimizer"), [(name, x) for name, (*_, offered) in SAMPLES.items() for x in offered]
)
def test_each_sample_learns_at_its_own_rate(jarilo, result_in, fashion, sample, optimizer):
    parameters, metric, _ = SAMPLES[sample]
    command = ["train", sample, "--data", fashion, "--optimizer", optimizer]
    assert jarilo(*command, "--steps", 4, "--out", "run").status == 0
    result = result_in("run")
    assert (result["parameters"], result["steps"]) == (parameters, 4)
    assert result["bytes_per_step"] == 4 * parameters
    assert 0 < result[metric] <= 1
    first, *_, last = read_snapshot("run/last.safetensors")["units/Decision/history"]
    assert last["train_loss"] < first["train_loss"]


def test_the_flags_are_the_keywords_of_fit(jarilo, result_in):
    flags = "--epochs 2 --batch-size 7 --optimizer adamw --lr 0.03 --compress topk(2)"
    flags += " --feedback none --dtype float64 --seed 5 --set hidden=6 --backend numpy --out run"
    flags += " --accumulate 2 --max-grad-norm 0.1 --scope model"
    done = jarilo("train", "tiny.py", *flags.split())
    twin = dense(hidden=6, epochs=2, batch_size=7, optimizer="adamw", lr=0.03, compress="topk(2)")
    others = {"accumulate": 2, "max_grad_norm": 0.1, "scope": "model"}
    twin.fit(*blobs(), feedback="none", dtype="float64", seed=5, **others)
    assert result_in("run")["weights_sha256"] == twin.result["weights_sha256"]
    assert [line.split()[0] for line in done.out.splitlines()] == list(result_in("run"))
    assert twin.summary() in done.err
    assert "Training on numpy" in done.err


def test_without_out_nothing_is_written(jarilo):
    assert "nothing is saved" in jarilo("train", "tiny.py", "--compress", "none").err
    assert [path.name for path in Path().iterdir()] == ["tiny.py"]


def test_divergence_is_not_a_users_mistake(jarilo):
    done = jarilo("train", "tiny.py", "--optimizer", "sgd", "--lr", "1e38", "--epochs", 9)
    assert (done.status, done.out) == (1, "")
    assert "try a lower learning rate" in done.err.splitlines()[-1]


def test_a_plain_workflow_is_run_once(jarilo):
    Path("plain.py").write_text(
        "from jarilo import Workflow\n"
        "def workflow():\n"
        "    wf = Workflow()\n"
        "    wf.end_point.link_from(wf.start_point).run = lambda: print('ran')\n"
        "    return wf\n"
    )
    assert jarilo("train", "plain.py").out.startswith("ran\n")
    refused = jarilo("train", "plain.py", "--batch-size", 3)
    assert (refused.status, refused.err) == (
        2,
        "jarilo: only a TrainingWorkflow takes --batch-size\n",
    )


def test_one_worker_may_be_asked_for(jarilo, result_in):
    assert jarilo("train", "tiny.py", "--workers", 1, "--out", "run").status == 0
    assert result_in("run")["workers"] == 1
