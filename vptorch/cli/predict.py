"""`vptorch predict`: the input's lines with the prediction as a last column."""

import codecs
import sys
from argparse import ArgumentParser


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "vptorch predict",
        description="Write the input's lines with the prediction as a last column. CoNLL-U gets its tags in place.",
        epilog="example: vptorch predict my-model test.txt > tagged.txt",
    )
    parser.add_argument("model", help="a model folder")
    parser.add_argument("file", nargs="?", default="-", help="with or without gold labels; standard input by default")
    parser.add_argument("--mode", default="averaged", choices=["averaged", "voted", "sampled", "last"])
    parser.add_argument("--max-voters", type=int, help="approximate the vote with at most this many hypotheses")
    parser.add_argument("--seed", type=int, help="decides which hypothesis the sampled mode draws")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--encoding", default="utf-8", help="of the input and the output")
    options = parser.parse_intermixed_args(arguments)

    from vptorch.ops.memory import torch_device
    from vptorch.tasks.annotate import annotate
    from vptorch.tasks.folder import load_model

    model = load_model(options.model).to(torch_device(options.device))
    if options.seed is not None:
        model.generator.manual_seed(options.seed)
    pieces = annotate(model, model.decoder(options.mode, options.max_voters), options.file, options.encoding)
    first = next(pieces)  # reading reports an unknown encoding
    writer = codecs.getwriter(options.encoding)(sys.stdout.buffer, "backslashreplace")
    writer.write(first)
    for piece in pieces:
        writer.write(piece)
