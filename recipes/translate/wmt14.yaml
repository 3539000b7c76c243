# co-nystrom run recipes/translate/wmt14.yaml --data wmt14
# NOT RUN. The ABC paper's sentence-level experiment, unchecked against the paper: see README.md.
task: translate
source: en
target: de
vocabulary: 32000
longest: 256

width: 512
heads: 8
layers: 6
decoder_layers: 6
feedforward: 2048
dropout: 0.1
label_smoothing: 0.1

# Causal attention keeps its default of 8 slots.
source_slots: 32

batch_size: 1024  # About 30,000 tokens. With --devices N, divide it by N.
steps: 100000
validate_every: 2000
learning_rate: 0.0005
accelerator: auto
