# CoNLL-2000 chunking. For local files, add --data.train train.txt --data.test test.txt
data:
  dataset: eriktks/conll2000
  inputs: [tokens, pos_tags]
  label: chunk_tags
