# The wide network of examples/learning_curve.py: high variance. From the repository's root:
#   yearning fit --config configs/learning_curve.yaml
# For the linear model, which has high bias, add:
#   --model.side 5 --model.width 0 --model.learning_rate 0.1
seed_everything: 0
model:
  class_path: examples.learning_curve.Reader
  init_args:
    side: 14
    width: 256
data:
  class_path: examples.learning_curve.Mnist
trainer:
  max_epochs: 30
  devices: 1
  callbacks:
    - class_path: yearning.LearningCurve
      init_args:
        target_error: 0.05
