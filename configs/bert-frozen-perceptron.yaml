# The perceptron with frozen BERT vectors beside its sparse features.
# Add the data: --config configs/conll2003.yaml, or --data.train FILE
model:
  encoder: google-bert/bert-base-cased
