# BERT fine-tuned under a CRF; it wants a GPU. Add the data: --config configs/conll2003.yaml, or --data.train FILE
learner: gradient
model:
  encoder: transformer
  pretrained: google-bert/bert-base-cased
  freeze: false
  head: crf
trainer:
  max_epochs: 3
  gradient_clip_val: 1
