# A CRF over frozen BERT vectors. Add the data: --data.dataset conll2003, or --data.train FILE
learner: gradient
model:
  encoder: transformer
  pretrained: google-bert/bert-base-cased
  head: crf
trainer:
  max_epochs: 20
