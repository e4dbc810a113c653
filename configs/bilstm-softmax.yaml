# A word and character BiLSTM under a softmax head.
# Add the data: --data.dataset conll2003, or --data.train FILE
learner: gradient
model:
  encoder: bilstm
  head: softmax
trainer:
  max_epochs: 15
  gradient_clip_val: 5
