# BERT fine-tuned under a CRF; it wants a GPU. Add the data: --data.dataset conll2003, or --data.train FILE
learner: gradient
model:
  encoder: transformer
  pretrained: google-bert/bert-base-cased
  freeze: false
  head: crf
trainer:
  max_epochs: 3
  gradient_clip_val: 1
