"""The recipes' configs, which are installed with the package."""

from pathlib import Path


def shipped_recipes() -> dict[str, Path]:
    """Each config file, by a name such as `forecast/etth1`."""
    package = Path(__file__).parents[1]
    # A wheel has them inside the package, and a checkout at its root.
    folder = package / "recipes"
    folder = folder if folder.is_dir() else package.parents[1] / "recipes"
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(folder.glob("*/*.yaml"))}
