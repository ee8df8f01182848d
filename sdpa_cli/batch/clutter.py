"""What `--prune` would remove from a folder, what it would leave, and the notices that say so."""

from dataclasses import dataclass, field

from sdpa_cli.formatting import plural, shorten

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
            names = _first_few(self.inputs)
            kinds.append(f"{plural(self.orphans, 'text')} whose input has gone ({names})")
        if self.outdated:
            kinds.append(plural(self.outdated, "outdated file"))
        if not kinds:
            return None
        return f"The folder still holds {' and '.join(kinds)}. Add --prune to clear it."


def left_behind_notice(paths: list[str]) -> str:
    their, them = ("Its text has", "it") if len(paths) == 1 else ("Their texts have", "them")
    return (
        f"Kept {plural(len(paths), 'file')} that you edited ({_first_few(paths)}). {their} gone "
        f"or moved, so the manifest and the gallery no longer list {them}."
    )


def _first_few(paths: list[str]) -> str:
    more = ", …" if len(paths) > MOST_NAMED else ""
    return ", ".join(shorten(path, 200) for path in paths[:MOST_NAMED]) + more
