"""The layers of continual-inference."""
