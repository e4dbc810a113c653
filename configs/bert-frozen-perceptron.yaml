# The perceptron with frozen BERT vectors beside its sparse features.
# Add the data: --data.dataset conll2003, or --data.train FILE
model:
  encoder: google-bert/bert-base-cased
  order: 2
  margin: 24
  damping: 100
trainer:
  max_epochs: 20
