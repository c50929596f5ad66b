"""Reads the addresses that people type. No message repeats one, as it may hold a password."""

import os
from collections.abc import Collection
from urllib.parse import SplitResult, urlsplit

from torchkiln.errors import Refused

_LONGEST = 4000


def setting(name: str) -> str:
    """An empty variable is an unset one, which is how a workflow passes a secret that is not there."""
    value = os.environ.get(name, "").strip()
    if len(value) > _LONGEST or not value.isprintable():
        raise Refused(f"{name} must be one line of at most {_LONGEST} characters.")
    return value


def address(name: str, text: str, schemes: Collection[str], advice: str) -> SplitResult:
    try:
        url = urlsplit(text)
        if url.scheme not in schemes:
            fault = "it does not start as it should"
        elif "@" in url.path + url.query or "#" in text or " " in text:
            fault = "in a password, write / as %2F, ? as %3F, # as %23 and a space as %20"
        elif not url.hostname or not url.hostname.encode("idna") or url.port == 0:
            fault = "it names no server"
        else:
            return url
    except ValueError:
        fault = "its host or port cannot be read"
    raise Refused(f"{name} is not a usable address: {fault}.", advice)


def server_of(url: SplitResult) -> str:
    """The host and port, without the user and password."""
    return url.netloc.rpartition("@")[2]
