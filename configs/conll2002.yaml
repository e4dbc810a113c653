# CoNLL-2002 named entities: Spanish, or Dutch with --data.data_dir nl.
# For local files, add --data.train esp.train --data.validation esp.testa
data:
  dataset: eriktks/conll2002
  data_dir: es
  inputs: [tokens, pos_tags]
  label: ner_tags
  encoding: latin-1 # of the original files
model:
  order: 2
  dropout: 0.4
trainer:
  max_epochs: 20
