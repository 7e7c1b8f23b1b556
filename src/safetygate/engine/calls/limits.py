"""How hard a run may push, and for how long."""

from typing import Annotated

from pydantic import Field

from safetygate.records import Argument

Positive = Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)]


class Limits(Argument):
    """`max_calls` and `deadline` end a run. The others apply to every client separately."""

    concurrency: int = Field(default=32, ge=1, strict=True)
    retries: int = Field(default=6, ge=0, strict=True)
    timeout: Positive | None = 120
    """Seconds for one attempt."""
    requests_per_minute: Positive | None = None
    max_calls: int | None = Field(default=None, ge=0, strict=True)
    """Retries count. Offline judges and cache hits do not."""
    deadline: Positive | None = None
    """Seconds from the first call."""
