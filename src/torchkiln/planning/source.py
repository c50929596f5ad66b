"""Where a tree of source code comes from, as recipes write it."""

from typing import Literal

from pydantic import Field, model_validator

from torchkiln.model import Model

_KINDS = ("git", "archive", "folder", "debian", "pypi", "libs")


class Source(Model):
    """Exactly one of `git`, `archive`, `folder`, `debian`, `pypi` and `libs` is set."""

    git: str | None = None
    tag: str | None = None
    commit: str | None = Field(default=None, pattern=r"^[0-9a-f]{7,40}$")

    archive: str | None = None  # a URL, or an absolute path
    mirrors: tuple[str, ...] = ()  # other URLs of the same file

    folder: str | None = None  # absolute; copied, never written to

    debian: str | None = None  # the name of a source package
    suite: str | None = None
    # "patched" is upstream's tarball with Debian's fixes applied; "packaging" is Debian's own tarball.
    part: Literal["upstream", "patched", "packaging"] = "upstream"

    pypi: str | None = None  # `name==version` of an sdist, or of a wheel that holds sources
    libs: str | None = None  # a folder inside the prefix that holds the plan's conda packages

    sha256: str | None = Field(default=None, pattern=r"^[0-9a-f]{64}$")
    subfolder: str = ""  # take only this folder of the tree
    otherwise: "Source | None" = None  # used where this one cannot be reached

    @property
    def kind(self) -> str:
        return next(kind for kind in _KINDS if getattr(self, kind) is not None)

    @model_validator(mode="after")
    def _is_complete(self) -> "Source":
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"a source needs exactly one of {', '.join(_KINDS)}")
        if self.debian and not self.suite:
            raise ValueError("a Debian source needs its suite")
        if (self.pypi or "://" in (self.archive or "")) and not self.sha256:
            raise ValueError("a downloaded archive needs its sha256")
        return self
