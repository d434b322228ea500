# The run of examples/digits.py. From the repository's root: yearning fit --config configs/digits.yaml
seed_everything: 0
model:
  class_path: examples.digits.DigitReader
data:
  class_path: examples.digits.Digits
trainer:
  max_epochs: 20
  devices: 1
  callbacks:
    - class_path: yearning.ErrorDecomposition
      init_args:
        optimal_error: 0.01
        target_error: 0.05
