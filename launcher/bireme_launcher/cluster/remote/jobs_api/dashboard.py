"""The few calls of Ray's Jobs API that we use, and what each failure means."""

import concurrent.futures
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies, get_netrc_auth, select_proxy
from urllib3.util import Retry, make_headers

from bireme_jobs.errors import ClusterError, InputError
from bireme_launcher.cluster.remote.calls import Refused
from bireme_launcher.protocol.calls import in_thread

OLDEST_RAY = (2, 10)
_FIRST_ANSWER = 6.0
# The library also counts the sending of an upload against this.
_TIMEOUT = 45
_REFUSED = (401, 403)
_RAYS_REFUSAL = re.compile(r"(?i)authentication token")
_NOT_RAY = "Give the address of Ray's dashboard, whose port is 8265 by default."
_NO_PROXY = "We asked through your proxy. To go round it, add the host to no_proxy."
_CHECK = "Check the address, and that Ray's dashboard listens there (--dashboard-host 0.0.0.0)."
_TOKEN_HINT = "Set RAY_AUTH_TOKEN, or RAY_AUTH_TOKEN_PATH, to the one that its head was given."


@dataclass(frozen=True)
class JobState:
    status: str
    message: str

    @property
    def ended(self) -> bool:
        return self.status not in ("PENDING", "RUNNING")


class Dashboard:
    """`address` is what the user calls it, and `url` where it is reached."""

    def __init__(self, address: str, url: str, token: str | None) -> None:
        self._address, self._url = address, url.rstrip("/")
        self._session = requests.Session()
        # Or the library would put a login from ~/.netrc in place of Ray's token.
        self._session.auth = lambda request: request
        self._session.headers.update(_extra_headers())
        # No proxy can reach a port that is forwarded to this machine.
        direct = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
        self._direct = {"http": "", "https": "", "all": ""} if direct else {}
        self._proxied = not direct and bool(select_proxy(url, get_environ_proxies(url)))
        greeting = in_thread(lambda: self._greet(token))
        if not concurrent.futures.wait([greeting], _FIRST_ANSWER).done:
            raise ClusterError(f"{address} gave no answer in {_FIRST_ANSWER:.0f} s. {_CHECK}")
        if isinstance(error := greeting.exception(), ClusterError):
            # One line with its advice, as it is also shown while a command reconnects.
            raise type(error)(str(error)) from error
        greeting.result()
        # A proxy may drop a connection at any time. Only a submission cannot be repeated.
        retry = Retry(2, backoff_factor=0.2, status_forcelist=(502, 503, 504), read=1)
        self._session.mount(self._url, HTTPAdapter(max_retries=retry))

    def _greet(self, token: str | None) -> None:
        status, said = self._version()
        login = get_netrc_auth(self._url)
        if status in _REFUSED and login and not _RAYS_REFUSAL.search(said):
            self._session.headers.update(make_headers(basic_auth=":".join(login)))
            status, said = self._version()
        # Not before it is asked for: a Ray with no token refuses one.
        if status in _REFUSED and (token := token or _users_token()):
            taken = "Authorization" in self._session.headers
            name = "X-Ray-Authorization" if taken else "Authorization"
            self._session.headers[name] = f"Bearer {token}"
            status, said = self._version()
        if status in _REFUSED:
            raise self._refusal(said, sent=bool(token))
        if not (found := re.search(r'"ray_version": *"((\d+)\.(\d+)[^"]*)"', said)):
            what = f"redirects to {said}" if 300 <= status < 400 else f"gives HTTP status {status}"
            raise ClusterError(
                f"the server at {self._address} is not Ray's dashboard: asked for Ray's version, "
                f"it {'gives something else' if status == 200 else what}.",
                _NO_PROXY if self._proxied else _NOT_RAY,
            )
        if (int(found[2]), int(found[3])) < OLDEST_RAY:
            raise ClusterError(
                f"the cluster at {self._address} runs Ray {found[1]}, and Bireme needs "
                f"{OLDEST_RAY[0]}.{OLDEST_RAY[1]} or later."
            )

    def _refusal(self, said: str, *, sent: bool) -> Refused:
        if not _RAYS_REFUSAL.search(said):
            return Refused(
                f"the server at {self._address} refuses us, and it is not Ray that does so.",
                "If a proxy in front of Ray wants a login, give its header in RAY_JOB_HEADERS.",
            )
        ours = "ours is wrong" if sent else "we have none"
        return Refused(f"the cluster at {self._address} wants its token, and {ours}.", _TOKEN_HINT)

    def _version(self) -> tuple[int, str]:
        try:
            with self._send("GET", "/api/version", stream=True) as response:
                said = next(response.iter_content(1 << 12), b"").decode(errors="replace")
                moved = response.headers.get("Location", "").partition("?")[0]
                return response.status_code, moved or said
        except OSError as error:
            cause = _root(error)
            if isinstance(error, requests.exceptions.SSLError):
                raise ClusterError(
                    f"no secure connection to {self._address}: {cause}.",
                    "For a plain dashboard write http://. For a private certificate authority, "
                    "set REQUESTS_CA_BUNDLE.",
                ) from error
            if isinstance(error, requests.exceptions.ProxyError):
                raise ClusterError(
                    f"your proxy does not lead to {self._address}: {cause}.",
                    _NO_PROXY,
                ) from error
            if re.search("NewConnection|NameResolution|ConnectTimeout", repr(error)):
                raise ClusterError(
                    f"nothing answers at {self._address}: {cause}.",
                    _CHECK,
                ) from error
            raise ClusterError(
                f"the server at {self._address} does not answer in HTTP.", _NOT_RAY
            ) from error

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        return self._session.request(
            method,
            self._url + path,
            timeout=_TIMEOUT,
            allow_redirects=False,
            proxies=dict(self._direct),
            **options,
        )

    def _ask(self, method: str, path: str, **options: Any) -> requests.Response | None:
        """None if what a GET names does not exist."""
        try:
            response = self._send(method, path, **options)
        except OSError as error:
            raise ClusterError(f"the dashboard does not answer: {_root(error)}") from error
        if response.status_code == 404 and method == "GET":
            return None
        if response.status_code != 200:
            last = response.text.strip().rpartition("\n")[2][:200]
            raise ClusterError(
                f"the dashboard answers {method} {path} with {response.status_code}"
                f" {response.reason}: {last}"
            )
        return response

    def _read(self, path: str) -> dict[str, Any] | None:
        response = self._ask("GET", path)
        try:
            return dict(json.loads(response.content)) if response else None
        except ValueError as error:
            raise ClusterError(f"something other than Ray answers GET {path}") from error

    def has_upload(self, name: str) -> bool:
        """Asking also keeps it for ten more minutes."""
        return self._ask("GET", f"/api/packages/gcs/{name}") is not None

    def upload(self, name: str, data: bytes) -> None:
        self._ask("PUT", f"/api/packages/gcs/{name}", data=data)

    def submit(self, name: str, command: str, modules: str) -> None:
        """The dashboard shows all of this."""
        environment = {"py_modules": [f"gcs://{modules}"]}
        job = {"submission_id": name, "entrypoint": command, "runtime_env": environment}
        self._ask("POST", "/api/jobs/", json=job)

    def state(self, job: str) -> JobState:
        found = self._read(f"/api/jobs/{job}") or {"message": "the cluster no longer knows of it"}
        return JobState(found.get("status", ""), found.get("message") or "")

    def log(self, job: str) -> str:
        return str((self._read(f"/api/jobs/{job}/logs") or {}).get("logs", ""))

    def close(self) -> None:
        self._session.close()


def _root(error: BaseException) -> str:
    """requests wraps the system's error in three of its own."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return str(getattr(error, "strerror", None) or error)


def _users_token() -> str | None:
    """From where Ray's own commands take it."""
    told = os.environ.get("RAY_AUTH_TOKEN_PATH")
    path = Path(told or "~/.ray/auth_token").expanduser()
    token = os.environ.get("RAY_AUTH_TOKEN", "").strip()
    try:
        if not token and (told or path.exists()):
            token = path.read_text("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InputError(f"cannot read the token in {path}: {error.strerror}.") from error
    if not (token.isascii() and token.isprintable()):
        raise InputError("your token is not one line of plain text.", _TOKEN_HINT)
    return token or None


def _extra_headers() -> dict[str, str]:
    try:
        headers = dict(json.loads(os.environ.get("RAY_JOB_HEADERS") or "{}"))
        for name, value in headers.items():
            if not (
                re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch(r"[!-~][ -~]*", value)
            ):
                raise ValueError(name)
    except (ValueError, TypeError):
        # Checked here, since the library's message would show the value.
        raise InputError(
            "RAY_JOB_HEADERS is no JSON object of headers.",
            """Write it like '{"Authorization": "Bearer ..."}'.""",
        ) from None
    return headers
