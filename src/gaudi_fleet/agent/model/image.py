"""What a container image holds, and the parts of its name."""

from dataclasses import dataclass

# Records from before we read `transformers` lack that field, and so have this value, which is not "not installed".
UNREAD = "unread"


@dataclass(frozen=True)
class Contents:
    """Versions as the image's package metadata gives them. None is not installed."""

    ref: str
    gaudi_sw: str | None = None
    vllm_gaudi: str | None = None
    commit: str | None = None  # of the vllm-gaudi checkout, if the image kept it
    vllm: str | None = None
    torch: str | None = None
    pulled: bool = False  # by us, and so ours to prune
    transformers: str | None = UNREAD

    @property
    def is_complete(self) -> bool:
        """False for an earlier version's record. The image must be read again before it can pass the checks."""
        return self.transformers != UNREAD


@dataclass(frozen=True)
class Login:
    user: str
    password: str


def digest_of(ref: str) -> str:
    return ref.rpartition("@")[2]


def registry_of(ref: str) -> str:
    """Docker's rule: the first part names a registry if it could not be a user's name."""
    first, slash, _ = ref.partition("/")
    named = slash and ("." in first or ":" in first or first == "localhost") and first != "docker.io"
    return first if named else "https://index.docker.io/v1/"
