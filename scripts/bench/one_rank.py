"""Train on several processes and print a table row: python one_rank.py TRAIN TEST RANKS"""

import sys
import time

from pytorch_lightning import Trainer

from vptorch.training import PerceptronModule, TaggingDataModule


class Timed(PerceptronModule):
    began = 0.0

    def on_train_start(self):
        super().on_train_start()
        self.began = self.began or time.perf_counter()


if __name__ == "__main__":
    module, data = Timed("sha-pereira"), TaggingDataModule(sys.argv[1], test=sys.argv[2])
    trainer = Trainer(accelerator="cpu", devices=int(sys.argv[3]), max_epochs=10, barebones=True)
    trainer.fit(module, data)
    seconds, sent = time.perf_counter() - module.began, getattr(module.learner.exchange, "bytes_sent", 0)
    if trainer.is_global_zero:
        f1 = 100 * module.model().evaluate(data.examples("test"))["f1"]
        print(f"| {trainer.world_size} | {f1:.2f} | {seconds:.2f} s | {sent / module.global_step / 1e3:.0f} kB |")
