# The spam filter of examples/spam.py, keeping the best checkpoint that is fast and small enough.
# From the repository's root: yearning fit --config configs/scorecard.yaml --data.path=SMSSpamCollection
seed_everything: 0
model:
  class_path: examples.spam.SpamFilter
data:
  class_path: examples.spam.Messages
  init_args:
    path: data/sms_spam/sms.tsv
    features: [words, numbers, symbols, length]
trainer:
  max_epochs: 8
  devices: 1
  callbacks:
    - class_path: yearning.ErrorDecomposition
    - class_path: yearning.Scorecard
      init_args:
        minimize: yearning/dev/error
        satisfice:
          latency_ms: "<= 50"
          size_mb: "<= 1"
    - class_path: ModelCheckpoint
      init_args:
        monitor: yearning/score
        mode: min
