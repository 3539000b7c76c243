# co-nystrom run recipes/audio/gtzan.yaml --data gtzan/genres
# NOT RUN on GTZAN. The Continual Nyströmformer paper's sizes, on our front end: see README.md.
task: audio
split: [0.72, 0.18, 0.1]

# A token every 0.25 s, made of the last second, so that the window is a whole 30 s clip.
sample_rate: 16000
mels: 64
frames_per_step: 25
kernel_size: 4

window: 120
width: 192
heads: 16
landmarks: 4
layers: 2
feedforward: 192
dropout: 0.1

speed_jitter: 0.1
batch_size: 32
steps: 1150  # 50 passes over 720 clips
weight_decay: 0.0001
learning_rate: 0.0005  # Ours, and untuned. The authors' 0.00001 is for features that are trained already.
finetune_steps: 230
