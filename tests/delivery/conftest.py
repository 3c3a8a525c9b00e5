import pytest

from modelport.storage import http


@pytest.fixture(autouse=True)
def quick_local_requests(monkeypatch):
    monkeypatch.setattr(http, "FIRST_BACKOFF_SECONDS", 0.001)
    monkeypatch.setenv("no_proxy", "*")
