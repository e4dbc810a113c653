# Parts of speech with their morphological features. Add --data.train FILE.conllu
data:
  label: upos+feats
  batch_size: 32
model:
  dropout: 0.4
trainer:
  max_epochs: 30
