# CoNLL-2003 named entities by a CRF on the default features. For local files, add --data.train eng.train
data:
  dataset: eriktks/conll2003
  inputs: [tokens, pos_tags, chunk_tags]
  label: ner_tags
  batch_size: 64
model:
  loss: crf
  parts: false
  dropout: 0.4
