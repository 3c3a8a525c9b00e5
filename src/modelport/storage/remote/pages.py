"""The addresses of web pages that show a model, and of the downloads behind them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from modelport.errors import FetchError, listing
from modelport.storage.names import without_secrets

_URL = re.compile(
    r"(?P<site>https?://(?:[^/@]*@)?(?:www\.)?(?P<host>[^/:?#]*)[^/?#]*)(?P<path>[^?#]*)(?P<query>\?[^#]*)?.*", re.I
)
_VIEWED_FILE = re.compile(r"(?P<repository>(?:/[^/]+){1,4}?)/(?:blob|tree)(?P<rest>/.+)")
_KAGGLE = re.compile(r"/models(/[^/]+/[^/]+)(?:/frameworks)?(/[^/]+)(?:/variations)?(/[^/]+)(?:/versions)?(/\d+)?/?")
_HUB = re.compile(r"(/[^/]+){2,}/\d+/?")
_GITHUB, _HUGGING_FACE, _KAGGLE_HOST, _HUB_HOST = "github.com", "huggingface.co", "kaggle.com", "tfhub.dev"
_NAME_THE_FILE = "Paste the address of the model's own file, such as its model.json or its .tflite file."


class Page(NamedTuple):
    downloads: Sequence[str]
    """Where the model may be, likeliest first. All are on the page's own host, which is the one that gets headers."""
    is_known_site: bool
    """Elsewhere the address only looks like a page's, as a mirror's does, and so it is tried as it is first."""
    remedy: str

    def error(self, location: str) -> FetchError:
        tried = f", and there is no model at {listing(map(_shown, self.downloads))}" if self.downloads else ""
        return FetchError.at(without_secrets(location), f"is a web page{tried}", self.remedy)


def read_page_address(location: str) -> Page | None:
    if not (url := _URL.fullmatch(location)):
        return None
    site, host, path, query = url["site"], url["host"].lower(), url["path"], url["query"] or ""
    if (viewed := _VIEWED_FILE.fullmatch(path)) and not re.search("/(raw|resolve)/", viewed["repository"] + "/"):
        verbs = {_GITHUB: ["raw"], _HUGGING_FACE: ["resolve"]}.get(host, ["raw", "resolve"])
        downloads = [f"{site}{viewed['repository']}/{verb}{viewed['rest']}" for verb in verbs]
        return Page(downloads, len(verbs) == 1, _NAME_THE_FILE)
    if host in (_GITHUB, _HUGGING_FACE) and path.strip("/").count("/") == 1:
        folder = "raw/HEAD" if host == _GITHUB else "resolve/main"
        return Page([f"{site}{path.rstrip('/')}/{folder}/"], True, _NAME_THE_FILE)
    if path.startswith("/models/") and ((model := _KAGGLE.fullmatch(path)) or host == _KAGGLE_HOST):
        downloads = [f"{site}/api/v1/models{''.join(filter(None, model.groups()))}/download"] if model else []
        remedy = "Choose a framework, a variation and a version there, as in /models/OWNER/MODEL/tfLite/VARIATION/1."
        return Page(downloads, host == _KAGGLE_HOST, remedy)
    if _HUB.fullmatch(path) and "-format=" not in query and (host == _HUB_HOST or not query):
        kinds = {"tfjs-model": "/model.json?tfjs-format=file", "lite-model": "?lite-format=tflite"}
        ending = next((ending for kind, ending in kinds.items() if f"/{kind}/" in path), "?tf-hub-format=compressed")
        return Page([f"{site}{path.rstrip('/')}{ending}"], host == _HUB_HOST, "Download the model from its page.")
    return None


def _shown(download: str) -> str:
    """The only queries here are those that `read_page_address` adds."""
    return without_secrets(download) + "".join(download.partition("?")[1:])
