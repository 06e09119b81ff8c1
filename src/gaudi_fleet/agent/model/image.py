"""Defines the types of a container image's package versions and registry login, and parses image references."""

from dataclasses import dataclass

# The value of `transformers` in a record that an earlier version wrote without that field. None means "not installed".
UNREAD = "unread"


@dataclass(frozen=True)
class ImageVersions:
    """The versions of the packages in an image, from their metadata. None means that one is not installed."""

    ref: str
    gaudi_sw: str | None = None
    vllm_gaudi: str | None = None
    commit: str | None = None  # The commit of the vllm-gaudi checkout, if the image kept it.
    vllm: str | None = None
    torch: str | None = None
    pulled: bool = False  # Whether we pulled it, and so `prune` may remove it.
    transformers: str | None = UNREAD
    # The model ports (add-on code for one model) that it holds. None in a record that an earlier version wrote.
    ports: tuple[str, ...] | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the record has every field. If an earlier version wrote it, the image must be read again."""
        return self.transformers != UNREAD


@dataclass(frozen=True)
class Login:
    """The credentials for a container registry."""

    user: str
    password: str


def digest_of(ref: str) -> str:
    return ref.rpartition("@")[2]


def registry_of(ref: str) -> str:
    """Return the registry of an image.

    By Docker's rule, the first part of a name is a registry if it could not be a user's name.
    """
    first, slash, _ = ref.partition("/")
    named = slash and ("." in first or ":" in first or first == "localhost") and first != "docker.io"
    return first if named else "https://index.docker.io/v1/"
