# For entities in running text, whose sentences are in their original order. Give it after another config:
#   vptorch fit --config configs/conll2003.yaml --config configs/documents.yaml
# A sentence's tags then depend on the sentences around it, so tag whole documents at once.
model:
  features: [auto, mentions]
