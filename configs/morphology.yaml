# Parts of speech with their morphological features. Add --data.train FILE.conllu
data:
  label: upos+feats
  batch_size: 32
model:
  features:
    - auto
    # Agreement: the neighbours' usual tags, and their endings beside this word's.
    - usual[-2]
    - usual[-1]
    - usual[1]
    - usual[2]
    - word.lower.zeros.suffix2[-1] word.lower.zeros.suffix2[0]
    - word.lower.zeros.suffix2[1] word.lower.zeros.suffix2[0]
    - word.lower.zeros[-1] word.lower.zeros.suffix2[0]
    - word.lower.zeros[-2] word.lower.zeros.suffix2[0]
    - word.lower.zeros.suffix1[-1]
    - word.lower.zeros.suffix1[1]
    - word.lower.zeros.suffix2[-2]
    - word.lower.zeros.suffix2[2]
  dropout: 0.3
  damping: 100
trainer:
  max_epochs: 30
