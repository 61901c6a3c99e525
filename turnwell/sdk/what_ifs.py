"""The collection of what-ifs: replays of the portal's past with other quotas or more nodes."""

import time
from collections.abc import Callable
from typing import Any

from turnwell.errors import Unsuccessful
from turnwell.records import WhatIf, WhatIfSummary
from turnwell.sdk.following import poll
from turnwell.sdk.resources import Deletable

Key = str | WhatIfSummary


class WhatIfs(Deletable[WhatIfSummary]):
    def create(self, **fields: Any) -> WhatIf:
        """Starts a replay. `pools`, `departments` and `projects` are as in a site file, and `last` is such as "7d"."""
        return self._request(WhatIf, "POST", f"{self._route}/", fields)

    def get(self, key: Key) -> WhatIf:
        return self._request(WhatIf, "GET", self._path(key))

    def wait(
        self, key: Key, *, timeout: float | None = None, on_progress: Callable[[int], None] | None = None
    ) -> WhatIf:
        """Returns the what-if with its answer. If its replay fails or is cancelled, this raises `Unsuccessful`."""
        started_at = time.monotonic()
        for what_if in poll(lambda: self.get(key)):
            if on_progress:
                on_progress(what_if.progress)
            if what_if.has_ended:
                break
            if timeout is not None and time.monotonic() - started_at >= timeout:
                raise TimeoutError(f"The replay has not ended within {timeout:g} s, and carries on.")
        if what_if.state != "succeeded":
            raise Unsuccessful(what_if.error or f"What-if {what_if.id} was cancelled.", what_if)
        return what_if

    def cancel(self, key: Key) -> WhatIf:
        return self._request(WhatIf, "POST", self._path(key, "cancel"))

    def apply(self, key: Key, *, even_if_changed: bool = False) -> WhatIf:
        """Makes the change. It is refused if the quotas have changed since the replay, unless `even_if_changed`."""
        return self._request(WhatIf, "POST", self._path(key, "apply"), {"even_if_changed": even_if_changed})

    def request(self, key: Key, justification: str = "", *, even_if_changed: bool = False) -> WhatIf:
        """Asks the level above for the part of the change that the caller may not make."""
        body = {"justification": justification, "even_if_changed": even_if_changed}
        return self._request(WhatIf, "POST", self._path(key, "request"), body)
