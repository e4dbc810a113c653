"""How many planted label errors the suspects hold, and the learning curve of the labelling order."""

from functools import partial

import numpy as np

from bench import corpora
from bench.timing import duration, heading, row, timed
from vptorch import Tagger, find_label_errors, labelling_order, read_conll
from vptorch.data.packing import boundaries
from vptorch.data.sentences import text_of
from vptorch.data.tagset import Tagset

SEEDS = (1, 2, 3)  # the settings were chosen with others
BUDGETS = (2000, 5000, 10_000, 20_000, 40_000)  # labelled tokens


def both_tools(data):
    splits = {name: corpora.tagged(data, name, development=True) for name in ("conll2003", "spanish")}
    splits["bc5cdr"] = [read_conll(data / "bc5cdr" / f"{split}.tsv.gz") for split in ("train", "devel")]
    planted_errors(splits)
    learning_curves(splits)
    times(*splits["conll2003"][0])


def planted(X, y, seed, share=0.01):
    """The tags with a share of the entities spoilt, and the set of (sentence, token) that each error covers.

    Half get another type. The others gain a token that was outside, or lose one, at either end.
    """
    text, draw = text_of(X, y), np.random.default_rng(seed)
    tagset = Tagset.recognise([text], inner="BIOES")
    reader, first = tagset.state_reader, boundaries(text.offsets, text.tokens)
    spans = reader(tagset.encode(text), first[:-1])
    entities = list(zip(np.flatnonzero(spans.starts), np.flatnonzero(spans.ends) + 1, strict=True))
    places = [(sentence, token) for sentence, tokens in enumerate(X) for token in range(len(tokens))]
    wanted, errors = round(share * len(entities)), []
    for start, end in draw.permutation(entities):
        kind, bounds = spans.kinds[start], []
        if len(errors) % 2:
            if end - start > 1:
                bounds += [(start + 1, end), (start, end - 1)]
            if not first[start] and spans.kinds[start - 1] < 0:
                bounds.append((start - 1, end))
            if not first[end] and spans.kinds[end] < 0:
                bounds.append((start, end + 1))
        else:
            kind, bounds = (kind + draw.integers(1, len(reader.types))) % len(reader.types), [(start, end)]
        if not bounds:
            continue
        new_start, new_end = bounds[draw.integers(len(bounds))]
        spans.starts[start], spans.ends[end - 1], spans.kinds[start:end] = False, False, -1
        spans.starts[new_start], spans.ends[new_end - 1], spans.kinds[new_start:new_end] = True, True, kind
        errors.append(set(places[min(start, new_start) : max(end, new_end)]))
        if len(errors) == wanted:
            break
    labels = tagset.decode(reader.numbers[spans.kinds, spans.positions()], text.offsets)
    return text.by_sentence([tagset.labels[label] for label in labels]), errors


def tokens_of(suspect):
    return {(suspect.sentence, token) for token in range(suspect.start, suspect.end)}


def planted_errors(splits):
    heading(
        "Suspects, with 1% of the entities spoilt; a figure for each seed",
        "corpus",
        "planted",
        "planted among the first 100",
        "of those, likely = original tags",
        "planted errors within the first 500",
        "all suspects",
    )
    for name, ((X, y), _) in splits.items():
        figures = []
        for seed in SEEDS:
            spoilt, errors = planted(X, y, seed)
            suspects, wrong = find_label_errors(X, spoilt, seed=seed), set().union(*errors)
            hits = [suspect for suspect in suspects[:100] if tokens_of(suspect) & wrong]
            mended = sum(hit.likely == y[hit.sentence][hit.start : hit.end] for hit in hits)
            listed = set().union(*map(tokens_of, suspects[:500]))
            figures.append((len(hits), mended, sum(bool(error & listed) for error in errors), len(suspects)))
        row(name, len(errors), *(" / ".join(map(str, column)) for column in zip(*figures, strict=True)))


def curve(train, development, seed, prioritized):
    """Development F1 at each budget. The first sentences are random, and each later round fills its budget."""
    (X, y), scores = train, []
    lengths = np.array(list(map(len, X)))
    pool, labelled = np.random.default_rng(seed).permutation(len(X)), np.zeros(0, int)
    for budget in BUDGETS:
        count = lengths[pool].cumsum().searchsorted(budget - lengths[labelled].sum(), "right")
        labelled, pool = np.append(labelled, pool[:count]), pool[count:]
        tagger = Tagger(seed=seed).fit([X[at] for at in labelled], [y[at] for at in labelled])
        scores.append(100 * tagger.score(*development))
        if prioritized:
            pool = pool[labelling_order(tagger, [X[at] for at in pool])]
    return scores


def learning_curves(splits):
    heading("Development F1 by labelled tokens; mean of three seeds", "corpus", "order", *(f"{n:,}" for n in BUDGETS))
    for name, (train, development) in splits.items():
        for order in ("random", "labelling_order"):
            scores = np.mean([curve(train, development, seed, order != "random") for seed in SEEDS], 0)
            row(name, order, *(f"{score:.1f}" for score in scores))


def times(X, y):
    heading(
        "Time on CoNLL-2003's training set: a quarter, half, all, and five copies",
        "tokens",
        "find_label_errors",
        "labelling_order",
    )
    tagger = Tagger().fit(X[:1000], y[:1000])
    for count in (len(X) // 4, len(X) // 2, len(X), 5 * len(X)):
        part, tags = (X * 5)[:count], (y * 5)[:count]
        suspects = timed(partial(find_label_errors, part, tags), 1, warm=False)[0]
        order = timed(partial(labelling_order, tagger, part), warm=False)[0]
        row(f"{sum(map(len, part)):,}", duration(suspects), duration(order))
