# The balanced run of examples/weighting.py. From the repository's root: yearning fit --config configs/weighting.yaml
seed_everything: 0
model:
  class_path: examples.digits.DigitReader
data:
  class_path: examples.weighting.TwoSources
trainer:
  max_epochs: 20
  devices: 1
  callbacks:
    - class_path: yearning.LossWeighting
      init_args:
        weights: balanced # or one for each source, such as [1, 0.05]
    - class_path: yearning.ErrorDecomposition
      init_args:
        optimal_error: 0.01
