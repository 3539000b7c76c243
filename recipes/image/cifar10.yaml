# co-nystrom run recipes/image/cifar10.yaml --data cifar10-subset
# CIFAR-10 as class folders, under train/ and test/.
task: image
model: ns1
flip: true  # A mirrored photo keeps its class.
