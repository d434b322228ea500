# The run of examples/pronunciation.py, which says what the file holds. From the repository's root:
#   yearning fit --config configs/pronunciation.yaml --data.path=cmudict.dict
seed_everything: 0
model:
  class_path: examples.pronunciation.Pronouncer
data:
  class_path: examples.pronunciation.Dictionary
  init_args:
    path: data/cmudict/g2p.tsv
trainer:
  max_epochs: 4
  devices: 1
  callbacks:
    - class_path: yearning.OptimizationVerification
      init_args:
        generate: { num_beams: 1, max_new_tokens: 20, length_penalty: 0.0 }
        dev_examples: 2000
        widths: [2, 4, 16]
        exact: true
