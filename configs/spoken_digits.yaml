# The varied library of examples/spoken_digits.py, which says what the two folders hold. From the repository's root:
#   yearning fit --config configs/spoken_digits.yaml
seed_everything: 0
model:
  class_path: examples.spoken_digits.Listener
data:
  class_path: examples.spoken_digits.SpokenDigits
  init_args:
    folder: data/fsdd
trainer:
  max_epochs: 15
  devices: 1
  callbacks:
    - class_path: yearning.NoiseAugmentation
      init_args:
        lengths: 1
        noise:
          class_path: yearning.noise.Background
          init_args:
            clips: data/noise
            sample_rate: 8000
            snr_db: 5
