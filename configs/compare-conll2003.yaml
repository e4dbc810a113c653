# The comparison in docs/comparison.md. For a local copy of the data, add --data.dataset FOLDER
seeds: [0, 1, 2]
data:
  dataset: eriktks/conll2003
  inputs: [tokens, pos_tags]
  label: ner_tags
systems:
  perceptron:
    config: configs/conll2003.yaml
  linear CRF:
    config: configs/linear-crf.yaml
  BiLSTM-CRF:
    config: configs/bilstm-crf.yaml
  frozen BERT, perceptron:
    config: configs/bert-frozen-perceptron.yaml
  frozen BERT, CRF:
    config: configs/bert-frozen-crf.yaml
