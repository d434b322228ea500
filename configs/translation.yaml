# A short fine-tune of the model of examples/translation.py, which says what the file holds. From the repository's root:
#   yearning fit --config configs/translation.yaml --data.path=pairs.tsv
seed_everything: 0
model:
  class_path: examples.translation.Translator
data:
  class_path: examples.translation.News
  init_args:
    path: data/ntrex_en_de/pairs.tsv
trainer:
  max_epochs: 1
  limit_train_batches: 20
  devices: 1
  enable_checkpointing: false
  callbacks:
    - class_path: yearning.OptimizationVerification
      init_args:
        generate: { num_beams: 4, max_new_tokens: 128 }
        dev_examples: 100
