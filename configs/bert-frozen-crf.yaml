# A CRF over frozen BERT vectors. Add the data: --config configs/conll2003.yaml, or --data.train FILE
learner: gradient
model:
  encoder: transformer
  pretrained: google-bert/bert-base-cased
  head: crf
