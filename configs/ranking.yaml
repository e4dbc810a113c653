# A ranker on LETOR files. For the first fold of MQ2008, add
#   --data.train '[S1.txt, S2.txt, S3.txt]' --data.validation S4.txt --data.test S5.txt
data:
  task: ranking
