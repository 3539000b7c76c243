# co-nystrom run recipes/image/cifar_full.yaml --data cifar10 --accelerator gpu
# NOT RUN. The NS-Attention paper's experiment: a ViT on all of CIFAR-10 or CIFAR-100, with one step.
# Its sizes and schedule could not be checked, so those below are ours: see README.md.
task: image
model: ns1

size: 32
patch: 4
width: 192
heads: 3
layers: 12
feedforward: 768
dropout: 0.1

flip: true
shift: 0.125
batch_size: 128
steps: 70000  # 200 passes over 44,400 images
validate_every: 350
learning_rate: 0.001
weight_decay: 0.05
