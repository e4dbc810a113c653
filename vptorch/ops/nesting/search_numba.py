"""The search over nested spans on the CPU. `search_torch` has the definition, whose names and ties these follow.

Only one start's `contents` and `rows` are kept. The way back computes them again for the few starts that it visits.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vptorch.jit import lanes as v
from vptorch.jit.internals import spread
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import at, inlined, kernel

NEVER, ZERO = np.float32(-np.inf), np.float32(0)
NEGLIGIBLE = np.float32(1e-7)  # a probability that is not traced further
LEAST_EXPONENT = np.float32(-50)  # smaller shares count as 0, so that no product is denormal


class Chart(NamedTuple):
    """Room for one sentence. Labels are padded to whole vectors, and a length is its own index.

    Attributes:
        contents: (lengths + 1, labels), of a span from the current start, without its own score.
        rows: (lengths + 1, labels), the same or else one child of that whole length.
        totals: (tokens, lengths + 1), of each span by its first token, with all that it holds.
        children: (tokens, lengths + 1), the same as a child, by its last token.
        rests: (tokens + 1,), of the sentence from each token on.
    """

    contents: NDArray
    rows: NDArray
    totals: NDArray
    children: NDArray
    rests: NDArray


@kernel
def _empty_chart(spans: NDArray, offsets: NDArray) -> Chart:
    """A chart for the longest of some sentences."""
    (_, lengths, labels), tokens = spans.shape, 0
    for number in range(len(offsets) - 1):
        tokens = max(tokens, offsets[number + 1] - offsets[number])
    by_label = np.zeros((2, lengths + 1, v.whole_vectors(labels)), np.float32)
    by_token = np.zeros((2, tokens, lengths + 1), np.float32)
    return Chart(by_label[0], by_label[1], by_token[0], by_token[1], np.zeros(tokens + 1, np.float32))


@inlined
def _share(part: Any, whole: Any) -> Any:
    """exp(part − whole) in each lane."""
    gap = v.subtract(part, whole)
    return v.where_above(gap, LEAST_EXPONENT, v.exp(gap), ZERO)


@inlined
def _with_token(own: NDArray, rows: NDArray, last: int, length: int, lane: int) -> Any:
    labels = own.shape[1]
    token = v.load_first(own, last * labels + lane, labels - lane, ZERO)
    return v.add(v.load(rows, (length - 1) * rows.shape[1] + lane), token)


@inlined
def _with_child(children: NDArray, rows: NDArray, last: int, length: int, cut: int, lane: int) -> Any:
    return v.add(v.load(rows, cut * rows.shape[1] + lane), v.repeat(children[at(last), at(length - cut)]))


@inlined
def _labelled(spans: NDArray, contents: NDArray, start: int, length: int, lane: int) -> Any:
    _, lengths, labels = spans.shape
    span = v.load_first(spans, (start * lengths + length - 1) * labels + lane, labels - lane, NEVER)
    return v.add(v.load(contents, length * contents.shape[1] + lane), span)


@kernel
def _fill_start(scores: Any, chart: Chart, start: int, longest: int, summed: bool) -> None:
    """Fill the chart for the spans from `start`, once those from later tokens are there."""
    spans, own, enter, leave = scores
    contents, rows, totals, children, _ = chart
    pitch = rows.shape[1]
    for length in range(1, longest + 1):
        last, tops = start + length - 1, v.repeat(NEVER)
        for lane in range(0, pitch, LANES):
            with_token = content = _with_token(own, rows, last, length, lane)
            for cut in range(1, length):
                content = v.maximum(content, _with_child(children, rows, last, length, cut, lane))
            if summed:
                shares = _share(with_token, content)
                for cut in range(1, length):
                    shares = v.add(shares, _share(_with_child(children, rows, last, length, cut, lane), content))
                content = v.add(content, v.log(shares))
            v.store(contents, length * pitch + lane, content)
            tops = v.maximum(tops, _labelled(spans, contents, start, length, lane))
        total = v.largest(tops)
        if summed:
            shares = v.repeat(ZERO)
            for lane in range(0, pitch, LANES):
                shares = v.add(shares, _share(_labelled(spans, contents, start, length, lane), v.repeat(total)))
            total += np.log(v.total(shares))
        totals[start, length], children[last, length] = total, total + enter[start] + leave[last]
        child = v.repeat(children[last, length])
        for lane in range(0, pitch, LANES):
            content = v.load(contents, length * pitch + lane)
            row = v.maximum(content, child)
            if summed:
                row = v.add(row, v.log(v.add(_share(content, row), _share(child, row))))
            v.store(rows, length * pitch + lane, row)


@kernel
def _fill(scores: Any, chart: Chart, summed: bool) -> None:
    """Fill the chart for one sentence."""
    tokens, lengths, _ = scores[0].shape
    totals, rests = chart.totals, chart.rests
    rests[tokens] = 0
    for start in range(tokens - 1, -1, -1):
        longest = min(lengths, tokens - start)
        _fill_start(scores, chart, start, longest, summed)
        rest = rests[start + 1]
        for length in range(1, longest + 1):
            rest = max(rest, totals[start, length] + rests[start + length])
        if summed:
            shares = np.exp(rests[start + 1] - rest)
            for length in range(1, longest + 1):
                shares += np.exp(totals[start, length] + rests[start + length] - rest)
            rest += np.log(shares)
        rests[start] = rest


@inlined
def _sentence(scores: Any, first: int, stop: int) -> Any:
    spans, own, enter, leave = scores
    return spans[first:stop], own[first:stop], enter[first:stop], leave[first:stop]


@kernel
def _trace_span(scores: Any, chart: Chart, start: int, length: int, labels: NDArray) -> None:
    """Give a chosen span its label, and mark its children as chosen with label 0."""
    spans, own, _, _ = scores
    contents, rows, totals, children, _ = chart
    label = 0
    while (
        label + 1 < own.shape[1] and contents[length, label] + spans[start, length - 1, label] < totals[start, length]
    ):
        label += 1
    labels[start, length - 1] = label
    while length > 0:
        last, content, cut = start + length - 1, contents[length, label], length - 1
        if length > 1 and rows[cut, label] + own[last, label] < content:
            cut = 1
            while cut + 1 < length and rows[cut, label] + children[last, length - cut] < content:
                cut += 1
            labels[start + cut, length - cut - 1] = 0
        if cut > 0 and contents[cut, label] < rows[cut, label]:
            labels[start, cut - 1] = 0
            break
        length = cut


@kernel
def search(scores: Any, offsets: NDArray, found: NDArray, shares: int, share: int, team: int) -> None:
    """Write the best spans' labels into `found` (tokens, lengths), which holds −1."""
    if team:
        return spread(team, shares)
    chart = _empty_chart(scores[0], offsets)
    totals, rests = chart.totals, chart.rests
    for number in range(share, len(offsets) - 1, shares):
        sentence = _sentence(scores, offsets[number], offsets[number + 1])
        labels, outermost = found[offsets[number] : offsets[number + 1]], 0
        _fill(sentence, chart, False)
        for start in range(len(labels)):
            longest = min(labels.shape[1], len(labels) - start)
            if start == outermost:
                length = 1
                if rests[start + 1] < rests[start]:
                    while length < longest and totals[start, length] + rests[start + length] < rests[start]:
                        length += 1
                    labels[start, length - 1] = 0
                outermost += length
            filled = False
            for length in range(longest, 0, -1):  # a span comes before its children
                if labels[start, length - 1] >= 0:
                    if not filled:
                        _fill_start(sentence, chart, start, length, False)
                        filled = True
                    _trace_span(sentence, chart, start, length, labels)


@kernel
def _share_out(scores: Any, chart: Chart, start: int, longest: int, of_spans: NDArray, found: NDArray) -> None:
    """Divide the probability `of_spans` (tokens, lengths + 1) from `start` among their labels and their children."""
    spans, own, _, _ = scores
    contents, rows, totals, children, _ = chart
    (_, lengths, labels), pitch = spans.shape, rows.shape[1]
    of_rows = np.zeros(rows.shape, np.float32)
    for length in range(longest, 0, -1):
        last = start + length - 1
        for lane in range(0, pitch, LANES):
            here = length * pitch + lane
            as_child = _share(v.repeat(children[last, length]), v.load(rows, here))
            of_spans[start, length] += v.total(v.multiply(v.load(of_rows, here), as_child))
        for lane in range(0, pitch, LANES):
            here = length * pitch + lane
            content = v.load(contents, here)
            of_label = _share(_labelled(spans, contents, start, length, lane), v.repeat(totals[start, length]))
            of_label = v.multiply(of_label, v.repeat(of_spans[start, length]))
            v.store_first(found, (start * lengths + length - 1) * labels + lane, labels - lane, of_label)
            of_content = v.multiply_add(v.load(of_rows, here), _share(content, v.load(rows, here)), of_label)
            if v.total(of_content) < NEGLIGIBLE:
                continue
            with_token = _share(_with_token(own, rows, last, length, lane), content)
            v.store(of_rows, here - pitch, v.multiply_add(of_content, with_token, v.load(of_rows, here - pitch)))
            for cut in range(1, length):
                of_cut = v.multiply(of_content, _share(_with_child(children, rows, last, length, cut, lane), content))
                v.store(of_rows, cut * pitch + lane, v.add(of_cut, v.load(of_rows, cut * pitch + lane)))
                of_spans[start + cut, length - cut] += v.total(of_cut)


@kernel
def marginals(scores: Any, offsets: NDArray, found: NDArray, shares: int, share: int, team: int) -> None:
    """Write each span's probability into `found` (tokens, lengths, labels), which holds 0."""
    if team:
        return spread(team, shares)
    chart = _empty_chart(scores[0], offsets)
    totals, rests = chart.totals, chart.rests
    for number in range(share, len(offsets) - 1, shares):
        first, stop = offsets[number], offsets[number + 1]
        sentence, tokens = _sentence(scores, first, stop), stop - first
        _fill(sentence, chart, True)
        # The probabilities of each span, and that no span lies across the gap before each token.
        of_spans, of_gaps = np.zeros((tokens, totals.shape[1]), np.float32), np.zeros(tokens + 1, np.float32)
        of_gaps[0] = 1
        for start in range(tokens):
            of_gaps[start + 1] += of_gaps[start] * np.exp(rests[start + 1] - rests[start])
            longest = 0
            for length in range(1, min(found.shape[1], tokens - start) + 1):
                outermost = of_gaps[start] * np.exp(totals[start, length] + rests[start + length] - rests[start])
                of_gaps[start + length] += outermost
                of_spans[start, length] += outermost
                if of_spans[start, length] >= NEGLIGIBLE:
                    longest = length
            if longest:
                _fill_start(sentence, chart, start, longest, True)
                _share_out(sentence, chart, start, longest, of_spans, found[first:stop])
