"""A model's files on the Hugging Face hub, all from one commit."""

import warnings
from pathlib import Path

from iclab.core.errors import DownloadError, InputError

# The commits that made the book's numbers.
PINNED = {
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    "HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
_ALWAYS_PRESENT = "config.json"


class NotCachedError(DownloadError):
    """The hub is out of reach, and the cache doesn't know whether a file exists."""


class _UnknownRevisionError(InputError):
    """The model exists, but not at the revision that was asked for."""


class Repository:
    """A model on the hub, at a branch, tag or commit. By default that is its pin, or ``main``."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        if revision is None and name in PINNED:
            self._revision, first = self._pinned_or_main()
        else:
            self._revision = revision or "main"
            first = self._download(_ALWAYS_PRESENT, self._revision)
        if first is None:
            where = f" at the revision {revision!r}" if revision else ""
            raise InputError(f"the model {name} has no {_ALWAYS_PRESENT}{where}, which iclab needs")
        # The cache keeps a commit's files in a folder of that name.
        self._snapshot = first.parent
        self.commit = self._snapshot.name
        if revision is None and self.commit != PINNED.get(name, self.commit):
            warnings.warn(
                f"the book's revision of {name}, {PINNED[name][:7]}, is not to be had, so this is "
                f"{self.commit[:7]}. Its numbers may differ from the book's.",
                stacklevel=2,
            )

    def find(self, file: str) -> Path | None:
        """The file's local path, or None if there is no such file. The cache is asked first."""
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.commit)
        if cached is huggingface_hub._CACHED_NO_EXIST:
            return None
        if cached is not None:
            return Path(cached)
        # Not by the commit, since some mirrors serve only branches.
        path = self._download(file, self._revision)
        if path is not None and not path.is_relative_to(self._snapshot):
            raise DownloadError(
                f"{self.name} changed on the hub while it was in use. "
                f"Start again, or ask for the revision {self.commit}."
            )
        return path

    def _pinned_or_main(self) -> tuple[str, Path | None]:
        """A mirror, or a cache that is used offline, may hold nothing but ``main``."""
        import huggingface_hub

        pin = PINNED[self.name]
        cached = huggingface_hub.try_to_load_from_cache(self.name, _ALWAYS_PRESENT, revision=pin)
        if isinstance(cached, str):
            return pin, Path(cached)
        try:
            first = self._download(_ALWAYS_PRESENT, pin)
        except (NotCachedError, _UnknownRevisionError):
            first = None
        return (pin, first) if first else ("main", self._download(_ALWAYS_PRESENT, "main"))

    def _download(self, file: str, revision: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file, revision=revision))
        except errors.GatedRepoError as error:
            raise DownloadError(
                f"{self.name} is gated: ask for access on its page, then set HF_TOKEN"
            ) from error
        except errors.RevisionNotFoundError as error:
            raise _UnknownRevisionError(f"{self.name} has no revision {revision!r}") from error
        except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
            raise InputError(
                f"unknown model {self.name!r}: it is neither a folder nor a model on the hub"
            ) from error
        # The hub's HTTP client, and so the class of its errors, differs between versions.
        except Exception as error:
            uncached = isinstance(error, errors.LocalEntryNotFoundError)
            # The client takes a mirror's bare 404, or a 403, for being offline.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status == 404 or (isinstance(error, errors.EntryNotFoundError) and not uncached):
                return None
            advice = "Check the name and the connection, or pass a folder."
            if status == 403:
                advice = "If it is gated or private, set HF_TOKEN to a token that may read it."
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            kind = NotCachedError if uncached and status is None else DownloadError
            raise kind(
                f"could not download {file} of the model {self.name!r}. {advice} The cause: {cause}"
            ) from error
