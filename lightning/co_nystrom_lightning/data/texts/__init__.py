"""Text files, and the vocabulary that turns their tokens into numbers."""
