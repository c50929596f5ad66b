"""TORCHKILN_CLUSTER: an sccache-dist scheduler, as a build sees it."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import requests

from torchkiln.errors import Refused, Unavailable
from torchkiln.sharing.addresses import address, setting

VARIABLE, TOKEN_VARIABLE = "TORCHKILN_CLUSTER", "TORCHKILN_CLUSTER_TOKEN"
SCHEDULER_PORT = 10600

_ADVICE = f"Give the scheduler's, such as http://10.0.0.5:{SCHEDULER_PORT}. See docs/sharing.md."
_TOKEN_ADVICE = (
    "Every machine of a cluster needs the same one. To make one:\n"
    '  python3 -c "import secrets; print(secrets.token_hex())"'
)


class WrongToken(Unavailable):
    pass


@dataclass(frozen=True)
class Capacity:
    workers: int
    cores: int


@dataclass(frozen=True)
class Cluster:
    url: str
    token: str = field(repr=False)

    @property
    def name(self) -> str:
        return f"the cluster at {urlsplit(self.url).netloc}"

    def capacity(self, seconds: float) -> Capacity:
        """Raises Unavailable, with the reason, unless a job could be sent now."""
        try:
            status = self._ask("GET", "status", seconds).json()
            capacity = Capacity(int(status["num_servers"]), int(status["num_cpus"]))
        except (ValueError, KeyError, TypeError) as error:
            raise Unavailable("is no sccache-dist scheduler") from error
        self.check_token(seconds)
        if not capacity.workers:
            raise Unavailable("has no worker")
        return capacity

    def check_token(self, seconds: float) -> None:
        # Only a request for a job has its token checked. An empty one gets no further than that.
        if self._ask("POST", "alloc_job", seconds).status_code in (401, 403):
            raise WrongToken(f"refuses {TOKEN_VARIABLE}")

    def _ask(self, method: str, what: str, seconds: float) -> requests.Response:
        headers = {"Accept": "application/json", "Authorization": f"Bearer {self.token}"}
        with requests.Session() as session:
            session.trust_env = False  # a proxy is not to see the token
            try:
                url = f"{self.url}/api/v1/scheduler/{what}"
                return session.request(method, url, headers=headers, timeout=seconds, allow_redirects=False)
            except requests.RequestException as error:
                raise Unavailable("does not answer") from error


def chosen_cluster() -> Cluster | None:
    text = setting(VARIABLE)
    if not text:
        return None
    url = address(VARIABLE, text if "://" in text else f"http://{text}", ("http", "https"), _ADVICE)
    if "@" in url.netloc or url.path.strip("/") or url.query:
        raise Refused(
            f"{VARIABLE} takes only a host and a port. The token goes in {TOKEN_VARIABLE}.", _ADVICE
        )
    port = f":{SCHEDULER_PORT}" if url.port is None and url.scheme == "http" else ""
    return Cluster(f"{url.scheme}://{url.netloc.rstrip(':')}{port}", cluster_token())


def cluster_token(shortest: int = 1) -> str:
    token = setting(TOKEN_VARIABLE)
    if not token:
        raise Refused(f"A cluster needs a token in {TOKEN_VARIABLE}.", _TOKEN_ADVICE)
    if len(token) < shortest:
        raise Refused(f"{TOKEN_VARIABLE} needs {shortest} characters or more.", _TOKEN_ADVICE)
    if not re.fullmatch(r"[!-~]+", token):
        raise Refused(f"{TOKEN_VARIABLE} must be ASCII, without spaces.", _TOKEN_ADVICE)
    return token
