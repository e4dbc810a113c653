# A word and character BiLSTM under a perceptron head.
# Add the data: --data.dataset conll2003, or --data.train FILE
learner: gradient
model:
  encoder: bilstm
  head: perceptron
trainer:
  max_epochs: 15
  gradient_clip_val: 5
