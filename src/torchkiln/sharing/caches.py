"""TORCHKILN_CACHE, or a shared cache in the user's own SCCACHE_ variables, as sccache's server wants it."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote

from torchkiln.errors import Refused
from torchkiln.sharing.addresses import address, server_of, setting

VARIABLE = "TORCHKILN_CACHE"
# Only the server gets these. Compilers have no use for them, and upstream's setup.py is not to see them.
SERVERS_OWN = re.compile(
    r"SCCACHE_(BUCKET|REGION|ENDPOINT|(S3|REDIS|MEMCACHED|GCS|GHA|AZURE|WEBDAV|OSS|COS|MULTILEVEL)(_\w+)?)"
)

_ADVICE = "Give redis://HOST, s3://BUCKET, https://HOST/FOLDER for WebDAV, or github. See docs/sharing.md."
# sccache's name for a kind of cache -> the variables that turn it on.
_SWITCHES = {
    "s3": ("SCCACHE_BUCKET",),
    "redis": ("SCCACHE_REDIS", "SCCACHE_REDIS_ENDPOINT", "SCCACHE_REDIS_CLUSTER_ENDPOINTS"),
    "memcached": ("SCCACHE_MEMCACHED", "SCCACHE_MEMCACHED_ENDPOINT"),
    "gcs": ("SCCACHE_GCS_BUCKET",),
    "gha": ("SCCACHE_GHA_ENABLED", "SCCACHE_GHA_VERSION"),
    "azure": ("SCCACHE_AZURE_BLOB_CONTAINER",),
    "webdav": ("SCCACHE_WEBDAV_ENDPOINT",),
    "oss": ("SCCACHE_OSS_BUCKET",),
    "cos": ("SCCACHE_COS_BUCKET",),
}
_CREDENTIALS = {
    "s3": re.compile(r"AWS_\w+"),
    "gha": re.compile(r"ACTIONS_(RUNTIME_TOKEN|RESULTS_URL|CACHE_URL|CACHE_SERVICE_V2)|GITHUB_SERVER_URL"),
}


@dataclass(frozen=True)
class SharedCache:
    name: str
    variables: dict[str, str] = field(repr=False)
    sources: tuple[str, ...]  # the user's variables that it was made from

    @property
    def is_users_own(self) -> bool:
        return VARIABLE not in self.sources

    @property
    def may_be_read_only(self) -> bool:
        modes = [value for name, value in self.variables.items() if name.endswith("_RW_MODE")]
        return self.is_users_own or "READ_ONLY" in modes


def chosen_cache() -> SharedCache | None:
    users = {name: value for name, value in os.environ.items() if SERVERS_OWN.fullmatch(name)}
    if text := setting(VARIABLE):
        kind, name, given = _read(text)
    elif kind := next(filter(lambda kind: _is_on(kind, users), _SWITCHES), ""):
        name, given = f"the {kind} cache of your SCCACHE_ variables", {}
    else:
        return None
    if kind in _CREDENTIALS:
        users |= {
            key: value for key, value in os.environ.items() if value and _CREDENTIALS[kind].fullmatch(key)
        }
    sources = (*users, VARIABLE) if given else tuple(users)
    if given:
        replaced = {"SCCACHE_MULTILEVEL_CHAIN", *(name for names in _SWITCHES.values() for name in names)}
        users = {key: value for key, value in users.items() if key not in replaced}
    # With `all`, a compile ends only when both levels have its object, so none is lost when the server stops.
    levels = {"SCCACHE_MULTILEVEL_CHAIN": f"disk,{kind}", "SCCACHE_MULTILEVEL_WRITE_ERROR_POLICY": "all"}
    return SharedCache(name, levels | users | given, sources)


def _is_on(kind: str, variables: dict[str, str]) -> bool:
    return any(variables.get(name, "").lower() not in ("", "0", "off", "false") for name in _SWITCHES[kind])


def _read(text: str) -> tuple[str, str, dict[str, str]]:
    if text.lower() == "github":
        return "gha", "GitHub's cache", _github()
    url = address(VARIABLE, text, ("redis", "rediss", "s3", "http", "https"), _ADVICE)
    if url.scheme == "s3":
        kind, variables = "s3", _s3(url)
    elif url.query:
        raise Refused(f"{VARIABLE} takes nothing after a ? for this kind of cache.", _ADVICE)
    elif url.scheme.startswith("redis"):
        kind, variables = "redis", _redis(url)
    else:
        kind, variables = "webdav", _webdav(url)
    return kind, f"the cache at {url.scheme}://{server_of(url)}", {k: v for k, v in variables.items() if v}


def _redis(url: SplitResult) -> dict[str, str]:
    if not re.fullmatch(r"[0-9]{0,9}", database := url.path.strip("/")):
        raise Refused(f"In {VARIABLE}, only a database's number may follow Redis's host.", _ADVICE)
    if url.username and url.password is None:
        raise Refused(f"{VARIABLE} has a user and no password.", "Write redis://:PASSWORD@HOST.")
    return {
        "SCCACHE_REDIS_ENDPOINT": f"{url.scheme}://{server_of(url)}",
        "SCCACHE_REDIS_DB": database,
        "SCCACHE_REDIS_USERNAME": unquote(url.username or ""),
        "SCCACHE_REDIS_PASSWORD": unquote(url.password or ""),
    }


def _webdav(url: SplitResult) -> dict[str, str]:
    return {
        "SCCACHE_WEBDAV_ENDPOINT": f"{url.scheme}://{server_of(url)}{url.path.rstrip('/')}",
        "SCCACHE_WEBDAV_USERNAME": unquote(url.username or ""),
        "SCCACHE_WEBDAV_PASSWORD": unquote(url.password or ""),
    }


def _s3(url: SplitResult) -> dict[str, str]:
    advice = "Write s3://BUCKET/FOLDER?region=REGION, and add &endpoint=URL for a store other than Amazon's."
    options = dict(parse_qsl(url.query, keep_blank_values=True))
    if "@" in url.netloc:
        raise Refused(f"S3's keys go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in {VARIABLE}.")
    if url.port or set(options) - {"region", "endpoint"} or not all(options.values()):
        raise Refused(f"{VARIABLE} takes a bucket, a folder, a region and an endpoint, and no more.", advice)
    endpoint = options.get("endpoint") or setting("SCCACHE_ENDPOINT") or setting("AWS_ENDPOINT_URL")
    if "endpoint" in options:
        address(f"The endpoint in {VARIABLE}", endpoint, ("http", "https"), advice)
    regions = (options.get("region"), *map(setting, ("SCCACHE_REGION", "AWS_REGION", "AWS_DEFAULT_REGION")))
    region = next(filter(None, regions), "us-east-1" if endpoint else "")
    if not region:
        raise Refused(f"{VARIABLE} needs the bucket's region.", advice)
    return {
        "SCCACHE_BUCKET": url.netloc,
        "SCCACHE_S3_KEY_PREFIX": unquote(url.path.strip("/")),
        "SCCACHE_REGION": region,
        "SCCACHE_ENDPOINT": endpoint,
        # Or sccache, finding no key, would ask the cloud's metadata address for the machine's own.
        "AWS_EC2_METADATA_DISABLED": setting("AWS_EC2_METADATA_DISABLED") or "true",
    }


def _github() -> dict[str, str]:
    if not setting("ACTIONS_RUNTIME_TOKEN") or not setting("ACTIONS_RESULTS_URL"):
        raise Refused(
            f"{VARIABLE}=github needs ACTIONS_RUNTIME_TOKEN and ACTIONS_RESULTS_URL.",
            "GitHub gives them only to a workflow's actions. .github/workflows/recipe.yml passes them on.",
        )
    return {"SCCACHE_GHA_ENABLED": "true", "ACTIONS_CACHE_SERVICE_V2": "true"}
