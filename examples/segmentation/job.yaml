# python examples/segmentation/prepare.py && boardfit optimize examples/segmentation/job.yaml
model:
  source: prepare.py:Network
  weights: data/best.pt
task: segmentation.py:Segmentation
data:
  train: segmentation.py:Masks
  val: segmentation.py:Masks
device: cpu
budget:
  speedup: 3
  accuracy_drop: 2    # points of mean IoU
  minutes: 2
