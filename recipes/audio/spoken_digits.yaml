# co-nystrom run recipes/audio/spoken_digits.yaml --data free-spoken-digit-dataset/recordings
# Ten spoken digits at 8 kHz. A step is 20 ms, and the window of 32 steps holds most words whole.
task: audio
mels: 24
speed_jitter: 0.1  # A digit is the same at another pitch.
