"""What both protocols stand on."""

from __future__ import annotations

from modelport.serving.catalog import Catalog, Wanted
from modelport.serving.loading import Served
from modelport.serving.records import Records, Visit
from modelport.serving.refusals import BROKEN, Code, RefusalError
from modelport.serving.settings import ServerSettings
from modelport.serving.versions import log
from modelport.serving.workers import FREE_BYTES, Workers


class Service:
    def __init__(self, catalog: Catalog, settings: ServerSettings) -> None:
        self.catalog, self.settings = catalog, settings
        self.records = Records(catalog, settings.access_log, lambda: self.workers.admitted)
        self.workers: Workers = Workers(settings, self.records.batches.observe)

    def find(self, wanted: Wanted, visit: Visit) -> Served:
        visit.model = wanted.name
        served = self.catalog.find(wanted)
        visit.version = served.number
        return served

    def hold(self, visit: Visit, size: int) -> None:
        """Count `size` bytes of a request against the server's memory, until `finish`."""
        self.workers.resize(visit.received, size)
        visit.received = size

    def finish(self, visit: Visit) -> None:
        if visit.received + visit.sent > FREE_BYTES:
            self.workers.resize(visit.received, 0)
            self.catalog.has_litter = True
        self.records.add(visit)


def explain(error: Exception) -> tuple[Code, str]:
    if isinstance(error, RefusalError):
        return error.code, str(error)
    log.error("A request failed.", exc_info=error)
    return BROKEN, "Internal error: see the server's log"
