# MNIST with a degree-4 polynomial kernel and voting.
data:
  task: classification
  dataset: ylecun/mnist
model:
  kernel: poly
  degree: 4
  gamma: 1.53787e-5 # 1 / 255², since the pixels run from 0 to 255
  margin: 5.0e+7 # about 0.4 times a digit's kernel value with itself
  vote: true
  mode: voted
trainer:
  max_epochs: 4
