"""Plain lines. The bar needs a terminal, so tests/cli has its tests."""

import re

from tests.workflows.nets import blobs, dense


def test_a_log_gets_a_plain_line_for_each_epoch(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    history = dense().fit(*blobs(), epochs=2, progress=True)
    assert capsys.readouterr() == (
        "",
        "".join(
            f"epoch {record['epoch']}, step {record['step']}/8: train loss "
            f"{record['train_loss']:.4g}, train accuracy {record['train_accuracy']:.2%}\n"
            for record in history
        ),
    )


def test_a_long_epoch_gets_lines_on_its_way_which_change_no_result(capsys, monkeypatch):
    monkeypatch.setattr("jarilo.units.control.progress._SECONDS_IN_LOG", -1)
    assert dense().fit(*blobs(), progress=True) == dense().fit(*blobs(), progress=False)
    assert re.findall(r"step (\d)/4", capsys.readouterr().err) == ["1", "2", "3", "4"]
