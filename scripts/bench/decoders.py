"""`viterbi` and the CRF layer beside their peers, on the CPU or a GPU."""

import itertools
import statistics
import warnings
from contextlib import suppress
from functools import partial

import torch

import vptorch
from bench.timing import duration, heading, row, timed

SHAPES = [*itertools.product((1, 32, 256), (10, 128, 512), (5, 17, 64, 400))]
PEER_LIMIT = 2e8  # batch × length × tags²; above it the peers run out of memory


def peer_layer(library, head):
    layer = library.CRF(head.num_tags, batch_first=True)
    layer.transitions, layer.start_transitions, layer.end_transitions = head.transitions, head.start, head.end
    return layer


def peer_decoders(head, emissions, mask):
    """Those that are installed, and that find the same paths."""
    found, (batch, length, tags) = {}, emissions.shape
    for name, module in {"pytorch-crf": "torchcrf", "pytorchcrf": "pytorchcrf"}.items():
        with suppress(ImportError):
            found[name] = partial(peer_layer(__import__(module), head).decode, emissions, mask)
    if batch * length * tags**3 < 2e7:  # its scan is cubic in the tags
        with suppress(ImportError):
            import torch_struct

            def struct():
                edges = emissions[:, 1:, :, None] + head.transitions.detach().T
                edges[:, 0] += emissions[:, :1]
                best = torch_struct.LinearChainCRF(edges).argmax
                return torch.cat([best[:, :1].sum(2).argmax(2), best.sum(3).argmax(2)], 1)

            found["torch-struct"] = struct
    with suppress(ImportError, OSError):  # it ships binaries for certain versions of torch
        import torbi

        lengths, steps = mask.sum(1).int(), head.transitions.detach().T.contiguous()
        found["torbi"] = partial(torbi.decode, emissions, lengths, steps, head.start.detach(), torch.get_num_threads())
    expected, right = head.decode(emissions, mask), {}
    for name, decode in found.items():
        with suppress(RuntimeError, ValueError):
            if (torch.as_tensor(decode(), device=mask.device).view_as(expected) == expected).float().mean() > 0.99:
                right[name] = decode
    return right


def compare_decoders(device="cpu", shapes=SHAPES):
    import torchcrf

    warnings.simplefilter("ignore")
    columns = "batch × length × tags", "decode", "fastest peer", "ratio", "loss and backward", "pytorch-crf", "ratio"
    heading(f"`CRF.decode` and `CRF.loss` on {device}", *columns)
    ratios = {"decode": {}, "loss": {}}
    for batch, length, tags in shapes:
        torch.manual_seed(0)
        head, shape = vptorch.nn.CRF(tags).to(device), f"{batch}×{length}×{tags}"
        torch.nn.init.normal_(head.transitions)
        emissions, gold = (
            torch.randn(batch, length, tags, device=device),
            torch.randint(tags, (batch, length), device=device),
        )
        mask, trained = torch.ones_like(gold).bool(), emissions.clone().requires_grad_()

        def seconds(function, large=batch * length * tags**2 > 2e7):
            return timed(function, 1 if large else 3, least=0.1)[0]

        with torch.no_grad():
            decode = seconds(partial(head.decode, emissions, mask))
        loss = seconds(lambda: head.loss(trained, gold, mask).backward())  # noqa: B023
        if batch * length * tags**2 > PEER_LIMIT:
            row(shape, duration(decode), "", "", duration(loss), "", "")
            continue
        peers = {
            name: seconds(torch.set_grad_enabled(name == "torch-struct")(peer))
            for name, peer in peer_decoders(head, emissions, mask).items()
        }
        name, layer = min(peers, key=peers.get), peer_layer(torchcrf, head)
        peer_loss = seconds(lambda: (-layer(trained, gold, mask, "mean")).backward())  # noqa: B023
        ratios["decode"][shape], ratios["loss"][shape] = peers[name] / decode, peer_loss / loss
        cells = f"{duration(peers[name])} ({name})", f"{peers[name] / decode:.1f}×", duration(loss), duration(peer_loss)
        row(shape, duration(decode), *cells, f"{peer_loss / loss:.1f}×")
    print()
    for work, found in ratios.items():
        worst = min(found, key=found.get)
        print(f"- {work}: median {statistics.median(found.values()):.1f}×, worst {found[worst]:.1f}× at {worst}")


def on_the_cpu(data):
    compare_decoders()
