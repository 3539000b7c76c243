# co-nystrom run recipes/detect/thumos14.yaml --data thumos14
# NOT RUN: online action detection from video features.
task: detect

# The sizes of the Continual Nyströmformer paper.
width: 1024
heads: 8
landmarks: 16
window: 64
layers: 1

# Not checked against the paper. The first four are the defaults of CoOadTR's code.
feedforward: 1024
dropout: 0.1
learning_rate: 0.0001
weight_decay: 0.0001
kernel_size: 1
batch_size: 4
steps: 4000
finetune_steps: 1000
validate_every: 200
holdout: 0.1
