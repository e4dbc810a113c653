# Named entities in the small corpus that ships with vptorch. Needs no network.
data:
  dataset: sample
