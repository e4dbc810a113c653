"""Large corpora, several processes, and runs that are killed."""

import random
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from bench import generated
from bench.corpora import tagged
from bench.timing import duration, heading, process, row, timed
from vptorch import Tagger

FIT = "-m", "vptorch", "fit", "--trainer.accelerator=cpu"


def streaming(data):
    heading("Streaming a generated corpus, with 2 epochs and a table of 2M rows", "work", "time", "peak memory")
    for tokens in (2_000_000, 20_000_000):
        generated.write("stream.txt", tokens)
        options = "--data.stream=true", "--model.table_size=2000000", "--trainer.max_epochs=2"
        commands = {
            "fit": (*FIT, "--data.train=stream.txt", *options, "--output=model"),
            "predict": ("-m", "vptorch", "predict", "model", "stream.txt"),
        }
        for name, command in commands.items():
            seconds, peak = process(*command)
            row(f"`vptorch {name}`, {tokens // 10**6}M tokens", duration(seconds), f"{peak:,.0f} MB")
    (X, y), _ = tagged(data, "conll2000")
    tokens, tags = ([item for sentence in part for item in sentence][:100_000] for part in (X, y))
    for title, more, labels in (("in short sentences", X[:4215], y[:4215]), ("in one sentence", [tokens], [tags])):
        row(
            f"`Tagger.fit`, CoNLL-2000 and 100,000 more tokens {title}",
            duration(timed(partial(Tagger().fit, X + more, y + labels))[0]),
            "",
        )


def ranks(data):
    heading('Several processes: CoNLL-2000, `"sha-pereira"`', "ranks", "test F1", "training", "sent per rank and step")
    files = [Path(data, "conll2000", f"{split}.txt") for split in ("train", "test")]
    for count in "12":
        command = [sys.executable, Path(__file__).with_name("one_rank.py"), *files, count]
        print(subprocess.run(command, check=True, capture_output=True, text=True).stdout, end="", flush=True)


def killed(data, kills=20):
    """SIGKILL at random moments after each run's first new checkpoint, so that every run gets somewhere."""
    heading("A run killed with SIGKILL and resumed", "kills", "same model as an uninterrupted run")
    command = [
        sys.executable,
        *FIT,
        f"--data.train={Path(data, 'conll2000/test.txt')}",
        "--model.vote=true",
        "--trainer.max_epochs=30",
    ]
    subprocess.run([*command, "--output=whole"], check=True, capture_output=True)
    command += [
        "--trainer.callbacks+=ModelCheckpoint",
        "--trainer.callbacks.dirpath=checkpoints",
        "--trainer.callbacks.save_last=true",
    ]
    command += ["--trainer.callbacks.every_n_train_steps=7", "--ckpt_path=last", "--output=resumed"]
    draw, done = random.Random(0), 0
    for _ in range(kills):
        before, run = (
            set(Path().glob("checkpoints/last*")),
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        )
        stamps = {path: path.stat().st_mtime_ns for path in before}
        while run.poll() is None and stamps == {
            path: path.stat().st_mtime_ns for path in Path().glob("checkpoints/last*")
        }:
            time.sleep(0.01)
        time.sleep(draw.uniform(0, 0.4))
        run.kill()
        done += run.wait() < 0
    subprocess.run(command, check=True, capture_output=True)
    same = (
        Path("whole/model.json").read_text() == Path("resumed/model.json").read_text()
    )  # it names the weights' checksum
    row(done, "yes" if same else "NO")


MANY_TAGS = """
import sys, time, vptorch
X, y = vptorch.read_conll(sys.argv[1], sys.argv[3], inputs=["form"])
test, gold = vptorch.read_conll(sys.argv[2], sys.argv[3], inputs=["form"])
y, gold = ([[tag.replace("+", sys.argv[4]) for tag in tags] for tags in part] for part in (y, gold))
vptorch.Tagger(epochs=1).fit(X[:900], y[:900])  # loads the kernels
began = time.perf_counter()
tagger = vptorch.Tagger().fit(X, y)
seconds = time.perf_counter() - began
open("figures", "w").write(f"{len(tagger.classes_):,}|{seconds:.1f} s|{100 * tagger.score(test, gold):.2f}")
"""


def many_tags(data):
    """The English tags are joined by a slash, so that they have no parts and each is a column."""
    heading("`Tagger().fit` with many tags", "corpus", "tags", "time", "test accuracy", "the process's peak")
    corpora = {"Korean GSD XPOS": ("ko_gsd", "xpos", "+"), "English EWT XPOS/DEPREL": ("en_ewt", "xpos+deprel", "/")}
    for title, (name, label, joint) in corpora.items():
        files = [Path(data, f"ud-2.5/{name}-{split}.conllu.gz") for split in ("train", "test")]
        peak = process("-c", MANY_TAGS, *files, label, joint)[1]
        row(title, *Path("figures").read_text().split("|"), f"{peak:,.0f} MB")
