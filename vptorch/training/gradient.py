"""The Lightning module for gradient-trained taggers."""

import math
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from vptorch.data.files import Source
from vptorch.data.sentences import Sentences, text_of
from vptorch.errors import InputError
from vptorch.tasks.gradient import GradientModel, GradientSettings, Network
from vptorch.tasks.saving import load_model
from vptorch.tasks.settings import check_same
from vptorch.training.base import TrainingModule, fingerprint, seed_or_global
from vptorch.training.datamodule import PerceptronDataModule
from vptorch.training.distributed import share
from vptorch.training.steps import Steps

WARM_UP = 0.05  # the share of training over which the learning rate rises; it then falls to zero


class GradientModule(TrainingModule):
    """An encoder and a head, trained by backpropagation on a `TaggingDataModule`.

    Args:
        encoder: "sparse" (the perceptron's features), "bilstm" (over words and characters) or "transformer".
        head: "softmax", "crf" or "perceptron".
        features: The sparse encoder's templates, as for the perceptron.
        pretrained: The transformer: a Hub name or a folder.
        freeze: Keep the transformer as it is and cache its vectors, or else fine-tune it.
        layers: The transformer's layers whose mean the head reads: by default the upper half, or the last if tuned.
        hidden_size: Of the BiLSTM's word embeddings, and of each of its directions.
        dropout: By default it suits the encoder.
        learning_rate: By default it suits the encoder. The sparse one uses AdaGrad, the others AdamW.
        margin: The perceptron head's cost of a wrong tag.
        scheme: The data's tag scheme, as for the perceptron.
        inner_scheme: The scheme that the model itself learns.
        seed: Decides the first weights, the order of examples and the dropout. By default `seed_everything`'s, or 0.
    """

    def __init__(
        self,
        encoder: str = "sparse",
        head: str = "crf",
        features: str | list[str] = "auto",
        pretrained: str | None = None,
        freeze: bool = True,
        layers: list[int] | None = None,
        hidden_size: int = 128,
        dropout: float | None = None,
        learning_rate: float | None = None,
        margin: float = 1.0,
        scheme: str = "auto",
        inner_scheme: str = "auto",
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        given: dict[str, Any] = {**self.hparams, "seed": seed_or_global(seed)}
        self.settings = GradientSettings(**given)
        self.hparams.update(self.settings.saved())
        self.network: Network | None = None

    @classmethod
    def from_model(cls, model: GradientModel) -> Self:
        module = cls(**model.task.settings.saved())
        module.network = model.task
        return module

    @classmethod
    def load(cls, folder: Source) -> Self:
        """Open a model folder."""
        if not isinstance(model := load_model(folder), GradientModel):
            raise InputError(f"the model in {folder} is a perceptron")
        return cls.from_model(model)

    def model(self) -> GradientModel:
        if self.network is None:
            raise InputError("this module has not been trained: fit it, or give a checkpoint")
        return GradientModel(self.network)

    def predict(self, X: Sentences) -> list[list[str]]:
        """As `Tagger.predict`."""
        return self.model().predict(text_of(X, list_columns=True))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.network is None:
            self.network = self._new_network(self.settings)

    def _new_network(self, settings: GradientSettings) -> Network:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(settings.seed)
            return Network.fit(self._data().required("train"), settings)

    def training_loader(self, data: PerceptronDataModule) -> Steps:
        network = self.model().task
        corpus, seed = network.corpus(data.required("train")), self.settings.seed if data.shuffle else None
        corpus = corpus[corpus.offsets.diff().nonzero()[:, 0]]
        size = data.batch_size or min(network.encoder.batch_size, math.ceil(len(corpus) / 16))
        self._steps = Steps(corpus, size, 1, seed, self.device)
        return self._steps

    def configure_optimizers(self) -> Any:
        network = self.model().task
        rate = self.settings.learning_rate or network.encoder.learning_rate
        trained = [parameter for parameter in network.encoder.parameters() if parameter.requires_grad]
        # Transitions start at zero and must grow to the size of emissions, far faster than a transformer may change.
        groups: list[dict[str, Any]] = [
            {"params": trained},
            {"params": list(network.head.parameters()), "lr": max(rate, 0.01)},
        ]
        if self.settings.encoder == "sparse":
            return torch.optim.Adagrad(groups, rate, initial_accumulator_value=1e-4)
        optimizer, steps = torch.optim.AdamW(groups, rate), self.trainer.estimated_stepping_batches

        def factor(step: int) -> float:
            return min((step + 1) / (WARM_UP * steps), max(0, 1 - step / steps)) if 0 < steps < math.inf else 1

        return [optimizer], [{"scheduler": torch.optim.lr_scheduler.LambdaLR(optimizer, factor), "interval": "step"}]

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        with torch.sparse.check_sparse_tensor_invariants(False):  # the default; left unsaid, sparse AdaGrad warns
            super().optimizer_step(*arguments, **options)

    def training_step(self, number: int, batch_idx: int) -> Tensor:
        step, ranks = self.trainer.fit_loop.total_batch_idx, self.trainer.world_size
        [(corpus, examples, items)] = self._steps.batches(step)
        own = examples[share(len(examples), self.global_rank, ranks)]
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):  # so that resuming is exact
            seed = (self.settings.seed * 1_000_003 + step) * ranks + self.global_rank
            torch.default_generator.manual_seed(seed)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            # A rank without examples must still take part in the gradients' exchange.
            factor = ranks / len(examples) if len(own) else 0.0
            loss = self.model().task(corpus[own if len(own) else examples[:1]]) * factor
        self.items_seen += items
        self._note_trained(batch_idx)
        self.log(
            "train_loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(examples), sync_dist=True
        )
        return loss

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["network"] = list(self.model().task.description())

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = Network.described(*checkpoint["network"])
        if self.network is None:
            self.network, self.settings = saved, saved.settings
            return
        check_same(self.settings.saved(), saved.settings.saved())
        ours, templates = self.network, saved.encoder.templates
        if templates and templates != ours.encoder.templates:  # a preset or a file holds others by now
            ours, self.network = self._new_network(replace(self.settings, features=templates)), saved
        if len({fingerprint((one.schema.facts(), {"": one.encoder.resources})) for one in (ours, saved)}) > 1:
            raise InputError("the checkpoint was trained on other data: its vocabulary or tags differ")
