import io
import os
import sys
from string import ascii_letters

import pytest
import simulated_cuda
import torch
from hypothesis import settings

import vptorch
from vptorch.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
os.environ["HF_HUB_OFFLINE"] = "1"
if os.environ.get("SIMULATE_CUDA"):
    simulated_cuda.install()
if torch.cuda.is_available():
    pytest_plugins = ["cards"]
else:
    collect_ignore_glob = ["gpu/test_cuda_*.py"]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)


@pytest.fixture(scope="session", autouse=True)
def _own_caches(tmp_path_factory):
    os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("datasets"))
    os.environ["VPTORCH_CACHE"] = str(tmp_path_factory.mktemp("vectors"))


@pytest.fixture(scope="session")
def sample():
    """Training sentences and tags, then test sentences and tags."""
    from helpers import SAMPLE  # late, since the Hugging Face libraries read HF_HUB_OFFLINE when imported

    return *vptorch.read_conll(SAMPLE / "train.txt"), *vptorch.read_conll(SAMPLE / "test.txt")


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command in this process. Returns its output or, if it is to fail, its error message."""

    def run(*arguments, stdin="", fails=False):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin.encode()))))
        capsys.readouterr()
        if not fails:
            main(list(map(str, arguments)))
            return capsys.readouterr().out
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        assert stop.value.code == 1
        return capsys.readouterr().err

    return run


@pytest.fixture
def byte_level_encoder():
    """A folder with a random BERT whose tokenizer works on bytes, as RoBERTa's does."""
    from helpers import saved_encoder
    from tokenizers.pre_tokenizers import ByteLevel

    saved_encoder("encoder", ByteLevel(add_prefix_space=False))
    return "encoder"


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A folder with a random BERT that takes 16 pieces at once, and spells words letter by letter."""
    import transformers

    folder = tmp_path_factory.mktemp("bert")
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "_",
        "the",
        *ascii_letters,
        *(f"##{x}" for x in ascii_letters),
    ]
    transformers.BertTokenizer({piece: n for n, piece in enumerate(pieces)}, do_lower_case=False).save_pretrained(
        folder
    )
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(pieces), max_position_embeddings=18, initializer_range=0.3, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)
