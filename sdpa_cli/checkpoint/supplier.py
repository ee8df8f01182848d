"""Where a folder's files come from. `hub.HubSupplier` is the kind that has yet to fetch them."""

from collections.abc import Sequence
from pathlib import Path

from sdpa_cli.checkpoint.folder import Folder


class Supplier:
    """A folder that is taken as it lies on this disk."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def has(self, name: str) -> bool:
        return self.folder.has(name)

    def size(self, name: str) -> int:
        return (self.folder.path / name).stat().st_size

    def get(self, name: str) -> Path:
        """Bring one small file to this disk."""
        return self.folder.path / name

    def above(self) -> "Supplier | None":
        parent = self.folder.above()
        return Supplier(parent) if parent else None

    def sift(self, optional: Sequence[str]) -> list[str]:
        """Those of these files that there are."""
        return [name for name in optional if self.has(name)]

    def download(self, files: Sequence[str]) -> None:
        """Bring these files to this disk, in this order."""

    def close(self) -> None:
        """Nothing more will be asked."""
