# The run of examples/spam.py, which says what the file holds. From the repository's root:
#   yearning fit --config configs/spam.yaml --data.path=SMSSpamCollection
seed_everything: 0
model:
  class_path: examples.spam.SpamFilter
data:
  class_path: examples.spam.Messages
  init_args:
    path: data/sms_spam/sms.tsv
trainer:
  max_epochs: 5
  devices: 1
  callbacks:
    - class_path: yearning.ErrorAnalysis
      init_args:
        class_names: [ham, spam]
        tags: [phone number, text speak, chain message]
