"""The Lightning module for gradient-trained taggers."""

import math
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from vptorch.data.files import Source
from vptorch.data.sentences import Sentences, text_of
from vptorch.errors import InputError
from vptorch.ops.state import isolated
from vptorch.storage.arrays import array_of_json, json_of_array
from vptorch.tasks.base import State
from vptorch.tasks.gradient import GradientModel, GradientSettings, Network
from vptorch.tasks.saving import load_model
from vptorch.tasks.settings import check_same
from vptorch.training.base import TrainingModule, seed_or_global
from vptorch.training.datamodule import PerceptronDataModule
from vptorch.training.distributed import average_gradients, check_agreement, share
from vptorch.training.resuming import OTHER_DATA, fingerprint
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

    learner_name = "gradient"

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
        self._new = self._resuming = False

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

    def starting_task(self) -> Network | None:
        return self.network

    @isolated
    def predict(self, X: Sentences) -> list[list[str]]:
        """As `Tagger.predict`."""
        return self.model().predict(text_of(X, list_columns=True))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._new = stage == "fit" and self.network is None
        if self._new:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(self.settings.seed)
                self.network = Network.fit(self._data().required("train"), self.settings)

    def on_fit_start(self) -> None:
        if self._new and not self.trainer.ckpt_path:  # a saved model goes on with the settings that it has
            self.settings.check_effective()
        self.train()  # a loaded or fitted network is in eval mode, and Lightning keeps the mode that it finds
        if self.settings.encoder == "sparse" and isinstance(self.trainer.model, DistributedDataParallel):
            self.trainer.model.register_comm_hook(None, average_gradients)

    def on_fit_end(self) -> None:
        self.eval()

    def training_loader(self, data: PerceptronDataModule) -> Steps:
        network = self.model().task
        corpus, seed = network.corpus(data.required("train")), self.settings.seed if data.shuffle else None
        corpus = corpus[corpus.offsets.diff().nonzero()[:, 0]]
        size = data.batch_size or min(network.encoder.batch_size, math.ceil(len(corpus) / 16))
        names = ("accumulate_grad_batches", "gradient_clip_val", "precision")
        settings = {name: getattr(self.trainer, name) or None for name in names}
        clips_values = self.trainer.gradient_clip_algorithm == "value"
        self._begin_run(data, batch_size=size, gradient_clip_algorithm="value" if clips_values else "norm", **settings)
        if self.trainer.world_size > 1:
            check_agreement(self.run)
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

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """torch clips only dense gradients, so here a sparse one's values stand in for it."""
        if self.settings.encoder != "sparse" or not gradient_clip_val:
            return super().configure_gradient_clipping(optimizer, gradient_clip_val, gradient_clip_algorithm)
        gradients = []
        for parameter in self.parameters():
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.coalesce()  # a row may occur many times, and its sum is what counts
                gradients.append(parameter.grad.values())
            elif parameter.grad is not None:
                gradients.append(parameter.grad)
        factor = (gradient_clip_val / (torch.nn.utils.get_total_norm(gradients) + 1e-6)).clamp(max=1)
        for gradient in gradients:
            if gradient_clip_algorithm == "value":
                gradient.clamp_(-gradient_clip_val, gradient_clip_val)
            else:
                gradient.mul_(factor)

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

    def get_extra_state(self) -> dict[str, Tensor]:
        """What the network is built from. With it in the `state_dict`, a new module can take the weights."""
        return {} if self.network is None else _as_tensors(self.network.description())

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        if not state:
            return
        resources = dict(state)
        saved = Network.described(json_of_array(resources.pop("manifest").numpy(force=True)), {"resources": resources})
        if self.network is None:
            self.network, self.settings = saved.eval(), saved.settings
            return
        check_same(self.settings.saved(), saved.settings.saved())
        ours = self.network
        if self._resuming:  # presets and defaults may have changed since, so the data is prepared as it was then
            ours, self.network, self._resuming = saved.refit(self._data().required("train")), saved, False
        if fingerprint(ours.description()) != fingerprint(saved.description()):
            raise InputError(f"{OTHER_DATA}: its vocabulary or tags differ")

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._resuming = self.network is not None and self.trainer.state.fn == "fit"
        if "network" in checkpoint:  # formats 1 and 2
            checkpoint["state_dict"]["_extra_state"] = _as_tensors(checkpoint["network"])


def _as_tensors(description: State) -> dict[str, Tensor]:
    manifest, tensors = description
    return {"manifest": torch.from_numpy(array_of_json(manifest))} | tensors["resources"]
