"""Keeps passwords and tokens out of logs, messages and records."""

import os
import re
from urllib.parse import unquote

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s\"']+@")
_URL_TOKEN = re.compile(r"(?i)(?:(?<=[?&])[\w-]*(?:token|signature|key)=|(?<=/t/)(?=[\w-]{16}))[^&/\s\"']+")
_SECRET_WORDS = "TOKEN|SECRET|PASSWORD|CONNECTION_STRING"
_SECRET_NAME = re.compile(rf"{_SECRET_WORDS}|_KEY$")
_SECRET_IN_JSON = re.compile(rf'("\w*(?:{_SECRET_WORDS})\w*": ")(?:[^"\\]|\\.)+')  # a recipe's `env`
_SHORTEST_SECRET = 8  # a shorter value, such as "1", would blank out ordinary text

_SECRETS = [v for k, v in os.environ.items() if _SECRET_NAME.search(k) and len(v) >= _SHORTEST_SECRET]
# sccache is given a shared cache's password apart from its address.
_SECRETS += [
    unquote(password)
    for password in re.findall(r"://[^:]*:(.+)@", os.environ.get("TORCHKILN_CACHE", ""))
    if len(password) >= _SHORTEST_SECRET
]


def holds_secret(name: str, value: str) -> bool:
    """Of an environment variable."""
    is_proxy = name.lower().endswith("_proxy")  # which may have a password and no scheme
    return is_proxy or bool(
        _SECRET_NAME.search(name) or _URL_CREDENTIALS.search(value) or _URL_TOKEN.search(value)
    )


def redact(text: str) -> str:
    if "://" in text:
        text = _URL_TOKEN.sub("***", _URL_CREDENTIALS.sub("***@", text))
    if '": "' in text:
        text = _SECRET_IN_JSON.sub(r"\1***", text)
    for secret in _SECRETS:
        text = text.replace(secret, "***")
    return text
