"""A labelled dependency parser, made of two `vptorch.Structure`s.

    python scripts/examples/parser.py TRAIN.conllu TEST.conllu > parsed.conllu

It reads forms and gold tags, and writes the test file back with heads and relations. A first pass drafts a tree. A
second parses again with features of the draft, such as a noun's preposition. A third names the relations.

A sentence is a dict of arrays with a value for each word, where word 0 is the root. A tree is an array of heads.
"""

import gzip
import sys

import numba
import numpy as np

import vptorch

FORM, UPOS, XPOS, FEATS, HEAD, DEPREL = 1, 3, 4, 5, 6, 7
ARC, NEAREST, SIBLING = range(3)
LONGEST = 70  # memory grows with the square of a sentence's length, so trees are learnt from those up to this long
BINS = np.array([1, 2, 3, 4, 5, 7, 10, 15, 25])
FUNCTION_TAGS = {"ADP", "AUX", "CCONJ", "DET", "PART", "PRON", "PUNCT", "SCONJ"}
COUNTED = {"verbs": {"VERB"}, "nouns": {"NOUN", "PROPN", "PRON"}, "puncts": {"PUNCT"}, "conjs": {"CCONJ"}}
MARKERS = {"case": {"ADP", "SCONJ", "PART"}, "cc": {"CCONJ"}, "aux": {"AUX"}}

# `tag` is the dependent's and `h_tag` the head's. `describe`, `with_tree` and `arc_keys` compute the atoms.
WORD_TEMPLATES = """
    h_tag tag distance, h_fine fine side, h_fine fine distance, h_feats feats side, h_xpos xpos distance,
    h_word distance, word distance, h_word tag side, h_tag word side, h_word fine distance, h_fine word distance,
    h_word word side, h_suffix h_tag suffix tag side, h_shape shape distance,
    h_tag h_next prev tag side, h_prev h_tag prev tag side, h_tag h_next tag next side, h_prev h_tag tag next side,
    h_xpos h_next_fine xpos distance, h_prev_fine h_xpos xpos distance, h_xpos prev_fine xpos distance,
    h_xpos xpos next_fine distance, h_word prev_fine tag side, h_tag prev2 prev tag side, h_tag tag next next2 side,
    h_prev2 h_prev h_tag tag side, h_tag h_next h_next2 tag side,
    h_xpos xpos verbs puncts side, h_tag fine verbs side, h_tag tag conjs puncts side, h_tag fine nouns side,
    h_tag tag verbs nouns conjs side, h_ending ending side, h_tag ending distance, h_ending tag distance"""
ALL_TEMPLATES = f"""{WORD_TEMPLATES},
    h_tag tag case distance, h_word case tag side, h_tag case word side, h_word case word, h_case h_tag case tag side,
    h_xpos xpos cc distance, h_xpos h_aux xpos aux cc side, h_first h_tag first tag side, h_xpos first xpos side,
    h_tag tag last side, h_last h_tag fine side, h_tag lefts tag side, h_lefts h_tag fine side, h_word lefts side,
    h_tag rights tag side, h_rights h_tag tag side, h_parent h_tag tag case side"""


def describe(rows):
    """Return the sentence for some CoNLL-U rows. It reads only their forms and tags."""
    forms, tags, xpos, feats = (["<root>", *(row[column] for row in rows)] for column in (FORM, UPOS, XPOS, FEATS))
    words = [form.lower() for form in forms]
    strings = {"word": words, "tag": tags, "suffix": [word[-2:] for word in words]}
    strings["xpos"] = [tag + fine for tag, fine in zip(tags, xpos, strict=True)]
    # Some treebanks join the XPOS tags of a word's morphemes with "+". The last one marks the word's role.
    strings["ending"] = [fine.split("+")[-1] + word[-1:] for fine, word in zip(xpos, words, strict=True)]
    strings["feats"] = [tag + values for tag, values in zip(tags, feats, strict=True)]
    strings["shape"] = [f"{tag} {form[:1].isupper()}" for tag, form in zip(tags, forms, strict=True)]
    sentence = {name: vptorch.FeatureKeys.hash(values) for name, values in strings.items()}
    for name, group in (COUNTED | MARKERS | {"function": FUNCTION_TAGS}).items():
        sentence[f"is_{name}"] = np.array([tag in group for tag in tags])
    sentence["fine"] = sentence["xpos"] + np.where(sentence["is_function"], sentence["word"], 0)  # tells `of` from `to`
    for name, offset in {"prev": -1, "next": 1, "prev2": -2, "next2": 2}.items():
        near = (np.arange(len(words)) + offset) % len(words)  # the root also marks the sentence's end
        sentence[name], sentence[f"{name}_fine"] = sentence["tag"][near], sentence["fine"][near]
    return sentence


def with_tree(sentence, heads):
    """Return the sentence with atoms for each word's place in a tree."""
    places, tag, fine = np.arange(len(heads)), sentence["tag"], sentence["fine"]
    children = (heads == places[:, None]) & (places > 0)  # (head, word)
    left, right = np.tril(children), np.triu(children)

    def first(chosen, values):
        return np.where(chosen.any(1), values[chosen.argmax(1)], 0)  # for each head, of its first chosen child

    atoms = {name: first(children & sentence[f"is_{name}"], sentence["word"]) for name in MARKERS}
    atoms |= {"first": first(left, fine), "last": first(right[:, ::-1], fine[::-1])}  # the outermost children
    for name, chosen in {"lefts": left, "rights": right}.items():  # the set of the children's tags, as bits
        atoms[name] = np.bitwise_or.reduce(np.where(chosen, 1 << tag % 61, 0), 1)
    atoms["parent"] = tag[heads] + (heads < places)  # the head's tag and side
    return sentence | atoms | {"heads": heads}


def arc_keys(keys, sentence, heads, words):
    """Return the keys (*arcs, templates) of the arcs from `heads` to `words`, two arrays that broadcast together."""
    atoms = {name: values[words] for name, values in sentence.items()}
    atoms |= {f"h_{name}": values[heads] for name, values in sentence.items()}
    side = np.sign(heads - words)
    for name in COUNTED:  # whether none, one or more of them lie under the arc
        seen = sentence[f"is_{name}"].cumsum()
        atoms[name] = np.minimum(seen[np.maximum(heads, words) - 1] - seen[np.minimum(heads, words)], 2)
    return keys(**atoms, side=side, distance=side * BINS.searchsorted(abs(heads - words)))


@numba.njit
def eisner(scores):
    """Return the best projective tree with one root: Eisner's algorithm, with McDonald and Pereira's siblings.

    Each chart holds the best score of a span, and a second array the split that gives it. `complete[head, end]` has the
    head's descendants up to `end`, `arcs[head, word]` ends in that arc, and `facing[a, b]` joins two siblings' halves.
    """
    size = len(scores)
    complete, arcs, facing = np.zeros((3, size, size), np.float32)
    outer_child, inner_sibling, border = np.zeros((3, size, size), np.int64)
    for width in range(1, size):
        for left in range(1, size - width):
            right, best = left + width, -np.inf
            for split in range(left, right):
                total = complete[left, split] + complete[right, split + 1]
                if total > best:
                    best, border[left, right] = total, split
            facing[left, right] = facing[right, left] = best
            for head, word, step in (left, right, 1), (right, left, -1):
                best, inner_sibling[head, word] = complete[word, head + step] + scores[head, word, NEAREST], head
                for sibling in range(head + step, word, step):
                    total = arcs[head, sibling] + facing[sibling, word] + scores[sibling, word, SIBLING]
                    if total > best:
                        best, inner_sibling[head, word] = total, sibling
                arcs[head, word], best = best + scores[head, word, ARC], -np.inf
                for child in range(head + step, word + step, step):
                    total = arcs[head, child] + complete[child, word]
                    if total > best:
                        best, outer_child[head, word] = total, child
                complete[head, word] = best

    root = 1 + np.argmax(scores[0, 1:, ARC] + scores[0, 1:, NEAREST] + complete[1:, 1] + complete[1:, size - 1])
    heads, spans = np.zeros(size, np.int64), [(root, 1), (root, size - 1)]
    while spans:
        head, end = spans.pop()
        if head == end:
            continue
        child = outer_child[head, end]
        spans.append((child, end))
        while inner_sibling[head, child] != head:
            heads[child], sibling = head, inner_sibling[head, child]
            left, right = min(sibling, child), max(sibling, child)
            spans += [(left, border[left, right]), (right, border[left, right] + 1)]
            child = sibling
        heads[child] = head
        spans.append((child, head + np.sign(child - head)))
    return heads


class Trees(vptorch.Structure):
    """A factor is a pair of words: a head and a child, a head and its nearest child on a side, or adjacent siblings."""

    labels = ("arc", "nearest", "sibling")  # as labels, the three kinds of pair share one array of keys

    def __init__(self, templates):
        self.templates, self.keys = templates, vptorch.FeatureKeys(templates.split(","))

    def features(self, x):
        places = np.arange(len(x["word"]))
        return arc_keys(self.keys, x, places[:, None], places)

    def factors(self, x, y):
        heads, inner = y.tolist(), {}  # the latest child on each side of a head, going outwards
        for word in sorted(range(1, len(heads)), key=lambda word: abs(word - heads[word])):
            head, side = heads[word], word < heads[word]
            yield (head, word), ARC
            yield ((inner[head, side], word), SIBLING) if (head, side) in inner else ((head, word), NEAREST)
            inner[head, side] = word

    def argmax(self, x, scores):
        return eisner(scores)


class Relations(vptorch.Structure):
    """A factor is a word of a parsed sentence, and its label is the word's relation to its head."""

    keys = vptorch.FeatureKeys(ALL_TEMPLATES.split(","))

    def find_labels(self, X, y):
        return ["root", *sorted({"dep"}.union(*y) - {"root"})]

    def features(self, x):
        return arc_keys(self.keys, x, x["heads"][1:], np.arange(1, len(x["heads"])))

    def factors(self, x, y):
        return enumerate(map(self.labels.index, y))

    def argmax(self, x, scores):
        best = np.where(x["heads"][1:] == 0, 0, 1 + scores[:, 1:].argmax(1))
        return [self.labels[label] for label in best]


def learn_trees(templates, X, trees):
    """Return a model of trees. It also learns from those that are not projective, though it never predicts one."""
    kept = [number for number, tree in enumerate(trees) if len(tree) <= LONGEST + 1]
    model = vptorch.StructuredPerceptron(Trees(templates), epochs=4, dropout=0.15, table_size=1 << 22)
    return model.fit([X[number] for number in kept], [trees[number] for number in kept])


def parse(X, trees, relations, test_X):
    """Learn from sentences with their trees and relations, and return those of the sentences `test_X`."""
    # A model is nearly perfect on its own training data, so each half is drafted by a model of the other half.
    drafts, test_scores = [None] * len(X), []
    for half in 0, 1:
        model = learn_trees(WORD_TEMPLATES, X[half::2], trees[half::2])
        drafts[1 - half :: 2] = model.predict(X[1 - half :: 2])
        test_scores.append(model.predict_scores(test_X))
    test_drafts = [eisner(first + second) for first, second in zip(*test_scores, strict=True)]

    model = learn_trees(ALL_TEMPLATES, list(map(with_tree, X, drafts)), trees)
    test_trees = model.predict(list(map(with_tree, test_X, test_drafts)))

    model = vptorch.StructuredPerceptron(Relations(), epochs=6, dropout=0.2, table_size=1 << 19)
    model.fit(list(map(with_tree, X, trees)), relations)
    return test_trees, model.predict(list(map(with_tree, test_X, test_trees)))


def read(path, annotated):
    """Return the cells of each line of a CoNLL-U file, and the same lists again for the words of each sentence."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig", newline="\n") as file:
        lines, sentences = [line.split("\t") for line in file], []
    for number, cells in enumerate(lines, 1):
        if cells[0] == "1":
            sentences.append([])
        if cells[0].isdecimal():  # not a comment, a multiword range or an empty node
            if len(cells) != 10 or not sentences or int(cells[0]) != len(sentences[-1]) + 1:
                sys.exit(f"{path}, line {number}: expected ten columns, and words that are numbered from 1")
            sentences[-1].append(cells)
    for number, rows in enumerate(sentences, 1):
        if annotated and not all(row[HEAD].isdecimal() and int(row[HEAD]) <= len(rows) for row in rows):
            sys.exit(f"{path}, sentence {number}: each HEAD must be 0 or the number of a word")
    return lines, sentences


def main(train_path, test_path):
    (_, train), (lines, test) = read(train_path, annotated=True), read(test_path, annotated=False)
    if len(train) < 2 or not test:
        sys.exit(f"expected at least two sentences of CoNLL-U in {train_path}, and one in {test_path}")
    trees = [np.array([0, *(int(row[HEAD]) for row in rows)]) for rows in train]
    relations = [[row[DEPREL] for row in rows] for rows in train]
    parsed = parse(list(map(describe, train)), trees, relations, list(map(describe, test)))
    for rows, heads, names in zip(test, *parsed, strict=True):
        for row, head, name in zip(rows, heads[1:], names, strict=True):
            row[HEAD], row[DEPREL] = str(head), name
    sys.stdout.buffer.write("".join(map("\t".join, lines)).encode())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (OSError, UnicodeError, vptorch.InputError) as error:
        sys.exit(str(error))
