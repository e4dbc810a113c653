# A linear classifier on SVMlight files. Add --data.train FILE [--data.test FILE]
data:
  task: classification
