import re
from pathlib import Path

import pytest
from helpers import CONLLU, ROOT, SAMPLE, written

import vptorch

THREE_COLUMNS = "Ada NNP B-PER\nsings VBZ O\n\nhear VB O\nBo NNP B-PER\n\n" * 4


def fit(run, content, *options):
    return run("fit", "--data.train", written(content, "train"), "--output", "model", *options)


def test_fit_test_predict_and_score_agree(run):
    report = run("fit", "--config", ROOT / "configs/sample.yaml", "--output", "model", "--model.vote", "true")
    assert re.search(r"tokens/s\nmodel +model\n", report)
    figures = {line.split()[0]: line for line in report.splitlines()}
    [checkpoint] = Path().rglob("*.ckpt")
    assert run("validate", "model", "--data.dataset", "sample").strip() == figures["validation"]
    assert run("test", "--ckpt_path", checkpoint, "--data.test", SAMPLE / "test.txt").strip() == figures["test"]
    scored = run("score", stdin=run("predict", "model", SAMPLE / "test.txt"))
    assert re.search(r"FB1: +(\S+)", scored)[1] == figures["test"].split()[2]
    X, _ = vptorch.read_conll(SAMPLE / "test.txt")
    for mode in ("voted", "sampled", "last"):
        tagged = written(run("predict", "model", SAMPLE / "test.txt", "--mode", mode))
        assert vptorch.read_conll(tagged, label=-1)[1] == vptorch.Tagger.load("model").predict(X, mode)


def test_resume(run):
    options = "fit", "--data.dataset", "sample", "--trainer.max_epochs"
    run(*options, 2, "--model.order", 2)
    [checkpoint] = Path().rglob("*.ckpt")
    run(*options, 4, "--ckpt_path", checkpoint, "--output", "resumed")
    run(*options, 4, "--model.order", 2, "--output", "whole")
    assert Path("resumed/model.json").read_text() == Path("whole/model.json").read_text()
    assert "order is 1 here" in run(*options, 4, "--ckpt_path", checkpoint, "--model.order", 1, fails=True)


def test_fit_from_standard_input(run):
    assert "F1 100.00" in run("fit", "--data.train", "-", stdin=THREE_COLUMNS)


def test_the_users_own_config_is_left_alone(run):
    written("data: {dataset: sample}\n", "config.yaml")
    run("fit", "--config", "config.yaml", "--trainer.logger=false", "--trainer.max_epochs=1", "--output=model")
    run("test", "model", "--config", "config.yaml")
    assert Path("config.yaml").read_text() == "data: {dataset: sample}\n"
    run("fit", "--config", "config.yaml", "--trainer.max_epochs=1")
    run("fit", "--config", "lightning_logs/version_0/config.yaml", "--output=again")
    assert Path("again/model.json").read_text() == Path("model/model.json").read_text()


def test_best_checkpoint_is_saved(run):
    callback = (
        "--trainer.callbacks+=ModelCheckpoint",
        "--trainer.callbacks.monitor=val_f1",
        "--trainer.callbacks.mode=min",
    )
    assert "epoch=0" in run("fit", "--data.dataset", "sample", "--output", "model", *callback)
    run("fit", "--data.dataset", "sample", "--output", "first", "--trainer.max_epochs", 1)
    assert Path("model/model.json").read_text() == Path("first/model.json").read_text()


def test_predict_never_reads_gold(run):
    fit(run, THREE_COLUMNS)
    assert (
        run("predict", "model", stdin="Ada\tNNP\r\n\r\n-DOCSTART-\t-X-")
        == "Ada\tNNP\tB-PER\r\n\r\n-DOCSTART-\t-X-\tO\n"
    )
    assert run("predict", "model", stdin="# id = 1\nAda NNP O\n") == "# id = 1\nAda NNP O B-PER\n"
    assert run("predict", "model", stdin="") == ""
    assert "An input column is missing" in run("predict", "model", stdin="Ada B-PER\nsings O\n", fails=True)
    assert "line 1: found 1 column" in run("predict", "model", stdin="Ada\n", fails=True)


def test_model_remembers_its_columns(run):
    fit(run, "x N Ada\nx V sings\n\n" * 4, "--data.label", 1, "--data.inputs", "[2]")
    assert run("predict", "model", stdin="x V Ada\n") == "x V Ada N\n"
    assert run("predict", "model", stdin="x Ada\n") == "x Ada N\n"
    assert run("predict", "model", stdin="sings\n") == "sings V\n"
    assert "accuracy 100.00" in run("test", "model", "--data.test", "train")


def test_conllu_is_tagged_in_place(run):
    fit(run, CONLLU * 4, "--data.label", "upos+feats")
    assert run("predict", "model", stdin=CONLLU.replace("NOUN\tN\tNumber=Sing", "_\tN\t_")) == CONLLU


@pytest.mark.parametrize("config", ["conll2000", "conll2002", "conll2003", "conll2003-crf", "pos"])
def test_tagging_configs_read_local_files(run, config):
    content = THREE_COLUMNS.replace(" O", " O O").replace(" B-PER", " B-NP B-PER")
    assert "100.00" in fit(run, content, "--config", ROOT / f"configs/{config}.yaml")


@pytest.mark.parametrize(
    ("config", "figure"), [("classification", "accuracy 100"), ("mnist", "accuracy"), ("ranking", "MAP 1.0")]
)
def test_vector_configs(run, config, figure):
    rows = "".join(f"1 qid:{query} 1:200 # good\n0 qid:{query} 2:200\n" for query in range(8))
    assert figure in fit(run, rows, "--config", ROOT / f"configs/{config}.yaml", "--data.validation", "train")
    assert figure in run("test", "model", "--data.test", "train")
    good, bad = run("predict", "model", stdin="qid:1 1:200 9:1\n0 qid:1 2:200\n").splitlines()
    assert float(good.split()[-1]) > float(bad.split()[-1])


def test_score_prints_conllevals_report(run):
    assert run("score", stdin="a B-NP I-NP\nb I-NP I-NP\nc B-VP O\n\nd I-NP B-NP\ne I-NP B-NP\n") == (
        "processed 5 tokens with 3 phrases; found: 3 phrases; correct: 1.\n"
        "accuracy:  20.00%; precision:  33.33%; recall:  33.33%; FB1:  33.33\n"
        "               NP: precision:  33.33%; recall:  50.00%; FB1:  40.00  3\n"
        "               VP: precision:   0.00%; recall:   0.00%; FB1:   0.00  0\n"
    )
    assert run("score", stdin="a IN IN\nb EX VBD\n").endswith("accuracy:  50.00%\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit --data.train nowhere.txt", "cannot read nowhere.txt"),
        ("fit --data.train ragged", "ragged, line 2"),
        ("fit --data.train empty", "empty holds no tokens"),
        ("fit --data.dataset sample --output ragged", "not a folder"),
        ("fit --data.dataset eriktks/conll2003", "To use local files, give --data.train FILE"),
        ("fit --data.dataset sample --model.rule fast", "rule must be"),
        ("fit --data.dataset sample --ckpt_path ragged", "cannot open the checkpoint"),
        ("fit --data.dataset sample --trainer.accelerator abacus", "abacus"),
        ("fit --config nowhere.yaml", "nowhere.yaml"),
        ("fit --data.dataset sample --trainer.callbacks+=EarlyStopping --trainer.callbacks.monitor f1", "val_f1"),
        ("fit", "no train data"),
        ("test --data.test ragged", "name the model"),
        ("predict nowhere", "no model in nowhere"),
        ("score empty", "holds no tokens"),
        ("train", "unknown command"),
    ],
)
def test_bad_input_gets_one_message(run, arguments, message):
    written("a O\nb\n", "ragged"), written("", "empty")
    error = run(*arguments.split(), fails=True)
    assert message in error
    assert len(error.splitlines()) <= 4
