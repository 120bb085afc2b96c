# An ordinary job file: copy it, and point it at your own model and images. Paths are relative to this file.

model:
  source: timm:resnet18             # or torchvision:NAME, or models.py:build for a function of your own
  weights: work/resnet18.safetensors
  input: [3, 112, 112]

metric: balanced_accuracy           # most cells are good, so plain accuracy would reward a model that always says so

data:
  train: work/cells/train           # a folder for each class
  val: work/cells/val               # chooses between candidates
  test: work/cells/test             # gives the final score, and guides no choice
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  augment:
    flip: both                      # a crack is a crack either way up

device: cpu                         # this machine; `boardfit devices` lists the boards

budget:
  speedup: 7                        # against the FP32 original, timed in turn on the device
  size_mb: 2                        # the original is 44.7 MB
  accuracy_drop: 4                  # points; with 656 test images, the drop is known to about 3
  minutes: 3
