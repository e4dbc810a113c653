# A classic linear CRF on the perceptron's features. Add the data: --data.dataset conll2003, or --data.train FILE
learner: gradient
model:
  encoder: sparse
  head: crf
trainer:
  max_epochs: 20
