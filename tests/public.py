"""The packages whose `__all__` is a promise to users."""

PUBLIC = [
    *(f"co_nystrom{part}" for part in ("", ".controls", ".deploy", ".extension", ".nn")),
    "co_nystrom.testing",
    *(f"co_nystrom_lightning{part}" for part in ("", ".cli", ".tables")),
]
