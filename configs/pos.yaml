# Part-of-speech tagging from words alone, on CoNLL-2000's POS column (whose tags are automatic).
# For local files, add --data.train train.txt --data.test test.txt
data:
  dataset: eriktks/conll2000
  inputs: [tokens]
  label: pos_tags
model:
  features: ratnaparkhi
  order: 2
