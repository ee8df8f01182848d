"""What `--prune` would remove from a folder, and the notice that says so."""

from dataclasses import dataclass, field

from sdpa_cli.printable import plural, shorten

MOST_NAMED = 3


@dataclass
class Clutter:
    orphans: int = 0  # cards whose input has gone
    outdated: int = 0  # files
    inputs: list[str] = field(default_factory=list)  # the first few that have gone

    def add_orphan(self, path: str) -> None:
        self.orphans += 1
        if path not in self.inputs and len(self.inputs) <= MOST_NAMED:
            self.inputs.append(path)

    def notice(self) -> str | None:
        kinds = []
        if self.orphans:
            names = ", ".join(shorten(path, 200) for path in self.inputs[:MOST_NAMED])
            more = ", …" if len(self.inputs) > MOST_NAMED else ""
            kinds.append(f"{plural(self.orphans, 'text')} whose input has gone ({names}{more})")
        if self.outdated:
            kinds.append(plural(self.outdated, "outdated file"))
        if not kinds:
            return None
        return f"The folder still holds {' and '.join(kinds)}. Add --prune to clear it."
