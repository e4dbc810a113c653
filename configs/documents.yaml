# For entities in running text, whose sentences are in their original order. Give it alone, or after another:
#   vptorch fit --config configs/conll2003.yaml --config configs/documents.yaml
# A sentence's tags then depend on the sentences around it, so tag whole documents at once.
model:
  features: [auto, mentions]
  order: 2
  dropout: 0.5
trainer:
  max_epochs: 40
