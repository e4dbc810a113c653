# A classic linear CRF on the perceptron's features. Add the data: --config configs/conll2003.yaml, or --data.train FILE
learner: gradient
model:
  encoder: sparse
  head: crf
