# CoNLL-2003 named entities. For local files, add --data.train eng.train --data.validation eng.testa
data:
  dataset: eriktks/conll2003
  inputs: [tokens, pos_tags]
  label: ner_tags
model:
  order: 2
  dropout: 0.4
trainer:
  max_epochs: 20
