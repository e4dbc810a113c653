"""`vptorch predict`: the input's lines with the prediction as a last column."""

import codecs
import sys
from argparse import ArgumentParser
from dataclasses import fields

from vptorch.cli.common import add_model_options, add_reader_options, model_of, reader_of


def main(arguments: list[str]) -> None:
    parser = ArgumentParser(
        "vptorch predict",
        description="Write the input's lines with the prediction as a last column. CoNLL-U gets its tags in place.",
        epilog="example: vptorch predict my-model test.txt > tagged.txt",
    )
    add_model_options(parser)
    parser.add_argument("file", nargs="?", default="-", help="with or without gold labels; standard input by default")
    parser.add_argument("--mode", default="averaged", choices=["averaged", "voted", "sampled", "last"])
    parser.add_argument("--max-voters", type=int, help="approximate the vote with at most this many hypotheses")
    parser.add_argument("--seed", type=int, help="decides which hypothesis the sampled mode draws")
    parser.add_argument("--margins", action="store_true", help="add each token's lead in score over its next best tag")
    parser.add_argument("--probabilities", action="store_true", help="add the probability of each tag, class and span")
    parser.add_argument("--spans", action="store_true", help="add the spans, with type, start, end and margin")
    parser.add_argument("--kbest", type=int, metavar="K", help="add the K best tag sequences and their scores")
    parser.add_argument("--jsonl", action="store_true", help="write a JSON object a sentence")
    parser.add_argument("--forced", metavar="COLUMN", help="a column of tags that the prediction must keep")
    parser.add_argument("--unknown", default="?", help="what stands in that column where the tag is free (?)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--backend",
        default="auto",
        choices=["auto", "torch"],
        help="torch runs the tensor operations that define the kernels",
    )
    add_reader_options(parser)
    options = parser.parse_intermixed_args(arguments)

    from vptorch.ops.memory import torch_device
    from vptorch.problems.base import PredictOptions

    model = model_of(options).to(torch_device(options.device)).using(options.backend)
    if options.seed is not None:
        model.reseed(options.seed)
    chosen = PredictOptions(**{field.name: getattr(options, field.name) for field in fields(PredictOptions)})
    pieces = model.problem.annotate(model, options.file, reader_of(options), chosen)
    first = next(pieces, "")  # reading reports an unknown encoding
    writer = codecs.getwriter("utf-8" if options.jsonl else options.encoding)(sys.stdout.buffer, "backslashreplace")
    writer.write(first)
    for piece in pieces:
        writer.write(piece)
