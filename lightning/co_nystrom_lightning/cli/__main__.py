"""`python -m co_nystrom_lightning.cli`, which is how torchrun and Lightning start the command."""

from .entry import main

if __name__ == "__main__":
    raise SystemExit(main())
