"""From the names that the user gave to a `Checkpoint`: the model, an adapter, and the tokenizer.

A name is looked up as a local folder, then in the cache, and last on the Hub.
"""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sdpa_cli.checkpoint import cache, names, ollama
from sdpa_cli.checkpoint.config import Config, read_json
from sdpa_cli.checkpoint.folder import Folder
from sdpa_cli.errors import FetchError, InputError, Listener, ModelError, NoAdapterError
from sdpa_cli.formatting import quote
from sdpa_cli.options import ModelOptions

if TYPE_CHECKING:
    from sdpa_cli.checkpoint.lora import Adapter

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*|\w[\w.-]*/\w[\w.-]*(/\w[\w.=+-]*)+/?", re.ASCII)
_RELATIVE_PATH = re.compile(r"(\w[\w .-]*/)*\w[\w .-]*")
_CONFIGS = (names.CONFIG, names.ADAPTER)
_VOCABULARIES = tuple(dict.fromkeys(name for files in names.TOKENIZERS for name in files))


class Checkpoint(NamedTuple):
    """The folders on disk that one model is loaded from. Usually they are all the same."""

    base: Folder  # has the config and the weights
    tokenizer: Folder
    adapter: "Adapter | None" = None

    @property
    def named(self) -> Folder:
        """The folder that -m names."""
        return self.adapter.folder if self.adapter else self.base

    @property
    def pooling(self) -> Folder:
        """The folder in which to look for the files of sentence-transformers."""
        has_task_head = self.adapter and "For" in self.adapter.architecture
        return self.named if has_task_head or self.named.has(names.MODULES) else self.base

    def config(self, num_labels: int | None = None) -> Config:
        """The base's config, overridden by generation_config.json and by the adapter's task.

        `num_labels` is the size of the classifier, which an adapter may have replaced.
        """
        config = self.base.config()
        config = config.with_defaults(**config.section("text_config").values)
        for folder in dict.fromkeys((self.base, self.named)):
            config = config.with_settings(**read_json(folder.path / names.GENERATION_CONFIG))
        if not self.adapter:
            return config
        if self.adapter.architecture:
            config = config.with_settings(architectures=[self.adapter.architecture])
        if num_labels and num_labels != (len(config.section("id2label").values) or 2):
            config = config.with_settings(id2label=None, problem_type=None)
        return config.with_settings(**self.own_labels())

    def own_labels(self) -> dict[str, Any]:
        """The classifier's settings from a config.json beside the adapter or in its parent."""
        values: dict[str, Any] = {}
        for folder in filter(None, (self.named, self.named.parent())):
            values = values or read_json(folder.path / names.CONFIG)
        keys = ("id2label", "problem_type", "pad_token_id")
        return {key: values[key] for key in keys if key in values}

    def tokenizer_model_config(self) -> Config:
        """The config of the model that the tokenizer was saved with, which implies its class."""
        config = Config(self.tokenizer.model, read_json(self.tokenizer.path / names.CONFIG))
        return config if config.get("model_type") else self.base.config()

    def tokenizer_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """tokenizer_config.json merged with the files that extend it, and added_tokens.json."""
        folder, added_tokens = self.tokenizer, {}
        settings = read_json(folder.path / names.TOKENIZER_CONFIG)
        if "added_tokens_decoder" not in settings:
            # Copy the list to its newer key, or special_tokens_map.json would overwrite it.
            if not settings.get("extra_special_tokens"):
                settings["extra_special_tokens"] = settings.get("additional_special_tokens")
            settings |= read_json(folder.path / names.SPECIAL_TOKENS)
            added_tokens = read_json(folder.path / names.ADDED_TOKENS)
        if not settings.get("tokenizer_class"):
            settings["tokenizer_class"] = self.tokenizer_model_config().get("tokenizer_class")
        if folder.has(names.CHAT_TEMPLATE):
            template = folder.path / names.CHAT_TEMPLATE
            settings["chat_template"] = template.read_text("utf-8", "replace")
        return settings, added_tokens

    def fingerprint(self) -> object:
        """A value that changes when any part is replaced or saved again.

        Batch folders store a digest of its repr, so a change of form would redo their work.
        """
        named, *others = dict.fromkeys((self.named, self.base, self.tokenizer))
        if not (self.adapter or others):
            return named.fingerprint()
        parts = [(other.model, other.revision, other.fingerprint()) for other in others]
        adapter = []
        if self.adapter and not named.revision:
            adapter = named.stamps([names.ADAPTER, named.adapter_file()])
        return named.fingerprint(), adapter, parts, self.tokenizer.model, self.own_labels()


class Resolver:
    """Finds the parts of a model, downloading only its configs until `download` is called.

    That way an unsupported model is refused before its weights are fetched. With `config_only`, a
    cached config is enough when the Hub can't be reached.
    """

    def __init__(self, options: ModelOptions, listener: Listener, config_only: bool = False):
        self._options, self._listener, self._config_only = options, listener, config_only
        self.is_incomplete = False  # files are missing from the cache, and the Hub didn't reply
        self.adapter: Adapter | None = None
        name = options.model or names.ALIASES[names.DEFAULT]
        self.named = self.base = self._find_model(name, options.revision, not options.tokenizer)
        if self._is_adapter():
            from sdpa_cli.checkpoint import lora

            self.named.get(names.ADAPTER)
            self.adapter = lora.Adapter(self.named.local)
            self.base = self._find_base(self.adapter)
        elif options.base:
            raise NoAdapterError(f"--base is for an adapter, and {name} is a whole model.")
        if not self.base.has_weights():
            _reject_training_run(self.base)
        self.config = self.base.config()

    def weight_files(self) -> list[tuple[Folder, str]]:
        """The folder and name of each weight file, the adapter's first."""
        files = [(self.base, name) for name in self.base.weight_files()]
        return [(self.named, self.named.adapter_file()), *files] if self.adapter else files

    def tokenizer_folder(self) -> Folder:
        """From --tokenizer, else the first of the model, its parents and its base that has one."""
        if name := self._options.tokenizer:
            try:
                if found := _find_gguf(name, None, self._listener, download=True):
                    return found
                return locate(name, None, _VOCABULARIES, cache.has_usable_tokenizer, self._listener)
            except ModelError as error:
                raise ModelError(f"--tokenizer can't be used. {error}") from error
        if folder := _nearest_tokenizer(self.named) or _nearest_tokenizer(self.base):
            return folder
        raise ModelError(
            f"{self.named.model} has no tokenizer.json, nor any other tokenizer. Name the "
            "model that it was trained from, or a folder with its tokenizer: --tokenizer NAME."
        )

    def download(self) -> Checkpoint:
        """Fetch whatever isn't on disk yet."""
        weights, tokenizer = self.weight_files(), self.tokenizer_folder()
        vocabulary = tokenizer.tokenizer_files()
        if tokenizer not in (self.named, self.base) and not self._options.tokenizer:
            self._listener.note(
                f"{self.named.model} has no tokenizer, so this uses the one in "
                f"{tokenizer.model} (--tokenizer names another)."
            )
        for folder in dict.fromkeys((tokenizer, self.named, self.base)):
            small = folder.existing((names.CONFIG, *names.OPTIONAL))
            small += vocabulary if folder == tokenizer else ()
            # The weights come last, so that a snapshot that has them has everything.
            folder.download([*small, *(name for owner, name in weights if owner == folder)])
        return Checkpoint(self.base.local, tokenizer.local, self.adapter)

    def _is_adapter(self) -> bool:
        """Whether to apply an adapter. Not if a whole model is beside it: it may be merged in."""
        named = self.named
        if self._options.base or not (named.has(names.CONFIG) and named.has_weights()):
            return named.has(names.ADAPTER)
        if named.has(names.ADAPTER):
            self._listener.note(
                f"{named.model} holds a whole model and an adapter. This is the model "
                "alone. To apply the adapter, as transformers would, name its base with --base."
            )
        return False

    def _find_base(self, adapter: "Adapter") -> Folder:
        given, who = self._options.base, f"The adapter {adapter.folder.model}"
        name, advice = given or adapter.base, "Give --base the model that it was trained on."
        if not name:
            raise ModelError(f"{who} doesn't name its base. {advice}")
        is_folder = os.path.isdir(os.path.expanduser(name))
        # A base such as "bert" was a local folder, since PEFT has no aliases. gpt2 is a Hub id.
        if not (given or is_folder or name == "gpt2") and name.lower() in names.ALIASES:
            raise ModelError(f"{who} needs the folder {quote(name)}, which isn't here. {advice}")
        is_original = names.hub_id(name) == names.hub_id(adapter.base)
        if adapter.base and not is_original:
            self._listener.note(f"{who} was trained on {adapter.base}, and is applied to {name}.")
        revision = adapter.base_revision if is_original and not is_folder else None
        needs_tokenizer = not (self._options.tokenizer or _nearest_tokenizer(self.named))
        try:
            base = self._find_model(name, revision, needs_tokenizer)
        except ModelError as error:
            cause = error.cause if isinstance(error, FetchError) else error
            raise ModelError(f"{who} needs its base, {quote(name)}. {cause} {advice}") from error
        if not base.has_weights() and base.has(names.ADAPTER):
            raise ModelError(f"{who} needs a whole model as its base, not {name}. {advice}")
        return base

    def _find_model(self, name: str, revision: str | None, needs_tokenizer: bool) -> Folder:
        def is_complete(folder: Folder) -> bool:
            has_weights = folder.has_adapter() or folder.has_full_model()
            return has_weights and (not needs_tokenizer or cache.is_tokenizer_known(folder))

        if found := _find_gguf(name, revision, self._listener, download=not self._config_only):
            if self.adapter:
                raise ModelError("An adapter can't be applied to a GGUF file.")
            return found
        try:
            return locate(name, revision, _CONFIGS, is_complete, self._listener)
        except FetchError:
            for folder in _cached_folders(name, revision):
                if self._config_only and folder.existing(_CONFIGS):
                    self.is_incomplete = True
                    return folder
                if folder.has_adapter():  # PEFT caches an adapter without looking for a tokenizer
                    self._listener.warn(
                        f"The Hub couldn't be asked whether {name} has a tokenizer of its own, "
                        "so this uses that of its base. Run this once online to settle it."
                    )
                    return folder
            raise


def _find_gguf(
    name: str, revision: str | None, listener: Listener, download: bool
) -> Folder | None:
    """The model, if `name` is a GGUF file, one of Ollama's models, or owner/repo:TAG."""
    path = Path(os.path.expanduser(name))
    is_file = name.lower().endswith(".gguf") and not os.path.isdir(path)
    if os.path.isfile(path) and name not in names.ALIASES:
        with suppress(OSError), path.open("rb") as file:
            is_file |= file.read(4) == b"GGUF"
    hub_name = re.sub(r"^(hf|huggingface)\.co/", "", name)  # as Ollama writes it
    is_on_hub = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*:\w[\w./-]*", hub_name) and not os.path.exists(
        path
    )
    if not (is_file or is_on_hub or name.startswith(ollama.PREFIX)):
        return None

    from sdpa_cli.checkpoint import gguf_model

    if is_on_hub:
        _check_revision(revision)
        with _importing_hub():
            return gguf_model.from_hub(hub_name, revision, listener, download)
    if revision:
        raise InputError(f"--revision is for models on the Hub, and {name} is on this disk.")
    return gguf_model.from_file(name, path if is_file else ollama.find(name))


def _check_revision(revision: str | None) -> None:
    if revision and (not re.fullmatch(r"\w[\w./-]*", revision) or ".." in revision):
        raise InputError(f"--revision takes a branch, tag or commit, not {quote(revision)}.")


def locate(
    name: str,
    revision: str | None,
    markers: Sequence[str],
    is_complete: Callable[[Folder], bool],
    listener: Listener,
) -> Folder:
    """Find a local folder, else a cached snapshot that `is_complete`, else a folder on the Hub.

    The one on the Hub must have one of the files in `markers`.
    """
    path = Path(os.path.expanduser(name))
    is_alias = name in names.ALIASES and not (path / names.CONFIG).is_file()
    if os.path.isdir(path) and name and not is_alias:
        if revision:
            raise InputError(f"--revision is for models on the Hub, and {name} is a folder.")
        return Folder(f"./{name}" if name in names.ALIASES else name, None, path)
    if os.path.isfile(path) and not is_alias:
        raise ModelError(f"{name} is a file, and not a GGUF one. Name the folder that holds it.")

    if f"{ollama.PREFIX}{name}" in (ollama.manifests() if ":" in name else ()):
        raise ModelError(f"{name} is one of Ollama's models. Use -m {ollama.PREFIX}{name}")

    repo_id, subfolder = _split_id(name)
    is_nested = subfolder or re.search(r"/checkpoint-\d+/?$", name)
    is_path = is_nested and os.path.isdir(name.partition("/")[0])
    if is_path and not cache.repo_path(repo_id).exists():
        raise ModelError(f"There is no folder {quote(name)}. Check the path.")
    if not _HUB_ID.fullmatch(name) or "--" in repo_id or ".." in name or len(name) > 190:
        raise ModelError(
            f"There is no folder {quote(name)}, and that isn't a Hub id (owner/name). "
            "Check the path, or see `sdpa models`."
        )
    _check_revision(revision)

    cached = _cached_folders(name, revision)
    for folder in filter(is_complete, cached):
        return folder

    with _importing_hub():
        from sdpa_cli.checkpoint import hub

    # Try the cached commit first: a newer one would orphan the repository's other cached folders.
    commits = [folder.root.name for folder in cached if subfolder]
    for wanted in (*commits, revision or "main"):
        if remote := hub.open_folder(repo_id, subfolder, wanted, markers, listener):
            return remote
    raise ModelError(
        f"{repo_id}/{subfolder}".removesuffix("/") + f" has no {markers[0]} on the Hub. Name a "
        "repository, or a folder in one (owner/name/folder), written by save_pretrained(). "
        "For a GGUF file, add its type, as in owner/name:Q4_K_M."
    )


def fetch_optional(folder: Folder, files: Iterable[str], listener: Listener) -> list[str]:
    """Download optional files that a cached snapshot lacks.

    Returns the names that may or may not exist, because the Hub couldn't be reached.
    """
    if folder.revision is None or folder.path.is_file():  # a GGUF file needs no other
        return []
    unknown = [name for name in dict.fromkeys(files) if not cache.is_known(folder, name)]
    # The names may come from the model's own modules.json, so none may lead out of the folder.
    if wanted := [name for name in unknown if _RELATIVE_PATH.fullmatch(name)]:
        with suppress(FetchError):
            with _importing_hub():
                from sdpa_cli.checkpoint import hub
            hub.add_to_snapshot(folder, wanted, listener)
    return [name for name in unknown if not cache.is_known(folder, name)]


@contextmanager
def _importing_hub() -> Iterator[None]:
    """huggingface_hub parses its environment variables on import, so a malformed one fails here."""
    try:
        with redirect_stdout(io.StringIO()):  # it also prints the error, where JSON belongs
            yield
    except ValueError as error:
        raise FetchError(f"Can't use the Hub: an HF_ variable is malformed ({error}).") from error


def _split_id(name: str) -> tuple[str, str]:
    """Split "owner/name/a/b" into "owner/name" and "a/b/", expanding an alias."""
    parts = name.removesuffix("/").split("/")
    return names.hub_id("/".join(parts[:2])), "".join(f"{part}/" for part in parts[2:])


def _cached_folders(name: str, revision: str | None) -> list[Folder]:
    """The snapshots cached under the full id and under the name as typed."""
    repo_id, subfolder = _split_id(name)
    model = f"{repo_id}/{subfolder}".removesuffix("/")
    ids = [repo_id] if subfolder else dict.fromkeys((repo_id, name))
    snapshots = filter(None, (cache.snapshot(each, revision or "main") for each in ids))
    return [Folder(model, root.revision, root.path / subfolder, subfolder) for root in snapshots]


def _nearest_tokenizer(folder: Folder | None) -> Folder | None:
    """The first of this folder and its parents that has a tokenizer."""
    while folder and not folder.has_tokenizer():
        folder.existing(_VOCABULARIES)  # records their absence in the cache
        folder = folder.parent()
    return folder


def _reject_training_run(folder: Folder) -> None:
    """Raise for a Trainer's output folder that has only checkpoint-N folders, naming the latest."""
    found = {file.parent.name for file in folder.path.glob("checkpoint-*/*config.json")}
    if steps := sorted(found, key=lambda name: (len(name), name)):
        listed = ", ".join(steps if len(steps) < 5 else [steps[0], "…", *steps[-2:]])
        raise ModelError(
            f"{folder.model} has no model of its own, only checkpoints: {listed}. The latest "
            f"is {os.path.join(folder.model, steps[-1])}; give that to -m."
        )
