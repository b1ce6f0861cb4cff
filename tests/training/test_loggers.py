import io
import json
from pathlib import Path

import pytest
import wandb
from avalanche import logging as stock
from helpers import small_run
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import ccrl_avalanche as ccrl


def history(path):
    """A W&B run file is a LevelDB log: a header of 7 bytes, then blocks of 32 KiB that hold pieces of records."""
    data, at, record, rows = path.read_bytes(), 7, b"", []
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record, at = record + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or its last piece
            items, record = Record.FromString(record).history.item, b""
            rows.append({item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items})
    return rows


def test_weights_and_biases_gets_every_score_after_every_domain_and_the_training_loss(tmp_path, monkeypatch):
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    with ccrl.WandBLogger(project="test", mode="offline") as logger:
        run = small_run("gem", loggers=[logger])
    wandb.teardown()  # older releases go on writing the file after the run has finished
    rows = history(next(Path("wandb").glob("offline-run-*/*.wandb")))
    sent = {(row["domain"], name): value for row in rows if "domain" in row for name, value in row.items()}
    assert [sent[domain, name] for domain, name, _ in run.metrics.values] == pytest.approx(
        run.metrics["value"].tolist()
    )
    assert [row["iteration"] for row in rows if "iteration" in row] == [3, 6, 9, 12, 15, 18]


def test_the_stock_loggers_that_are_accepted_record_the_scores(capsys):
    text, board = stock.TextLogger(io.StringIO()), stock.TensorboardLogger("board")
    interactive = stock.InteractiveLogger()
    run = small_run(loggers=[text, board, interactive])
    board.writer.close()
    for output in (text.file.getvalue(), capsys.readouterr().out):
        assert f"\tmcc_within = {run['mcc_within']:.4f}" in output
    assert EventAccumulator("board").Reload().Scalars("mcc_within")[-1].value == pytest.approx(run["mcc_within"])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (stock.CSVLogger, "metrics.csv"),
        (lambda: object.__new__(stock.WandBLogger), "use ccrl_avalanche.WandBLogger"),
        (lambda: stock.TextLogger, "not an Avalanche logger"),
    ],
)
def test_the_others_are_refused_with_the_reason(make, cause):
    with pytest.raises(ccrl.InputError, match=cause):
        small_run(loggers=[make()], out="run")
    assert not Path("run").exists()
