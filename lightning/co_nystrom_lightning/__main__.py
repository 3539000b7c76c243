"""`python -m co_nystrom_lightning`, which is how torchrun and Lightning start the command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
