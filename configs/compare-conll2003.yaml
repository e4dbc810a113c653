# The comparison in docs/comparison.md. For a local copy of the data, add --data.dataset FOLDER
seeds: [0, 1, 2]
data:
  dataset: eriktks/conll2003
  inputs: [tokens, pos_tags]
  label: ner_tags
systems:
  perceptron:
    config: configs/conll2003.yaml
  perceptron, mentions:
    config: configs/documents.yaml
  linear CRF:
    config: configs/linear-crf.yaml
  BiLSTM-CRF:
    config: configs/bilstm-crf.yaml
  frozen BERT, perceptron:
    config: configs/bert-frozen-perceptron.yaml
  frozen BERT, perceptron, mentions:
    config: configs/bert-frozen-perceptron.yaml
    model: {features: [auto, mentions]}
  frozen BERT, CRF:
    config: configs/bert-frozen-crf.yaml
  frozen BERT alone, perceptron: # the same inputs as the CRF above
    data: {batch_size: 64}
    model: {encoder: google-bert/bert-base-cased, features: [bias], margin: 6, damping: 100, dropout: 0.1}
    trainer: {max_epochs: 20}
