"""Events, through structlog into the standard `safetygate` logger."""

import logging
from typing import Any

_logger = logging.getLogger("safetygate")


class Log:
    """Fields are names, ids and numbers. A provider's message can quote a prompt, so stays out."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id

    def info(self, event: str, **fields: object) -> None:
        self._write(logging.INFO, event, fields)

    def debug(self, event: str, **fields: object) -> None:
        self._write(logging.DEBUG, event, fields)

    def _write(self, level: int, event: str, fields: dict[str, object]) -> None:
        if not _logger.isEnabledFor(level):
            return
        import structlog

        # Our own chain, so that the host's structlog configuration is neither used nor changed.
        render = structlog.processors.KeyValueRenderer(key_order=["event", "run_id"])

        def as_record(logger: Any, method: str, data: Any) -> Any:
            # As `extra`, the fields become keys in a host's JSON logs.
            return (render(logger, method, dict(data)),), {"extra": data}

        logger = structlog.stdlib.BoundLogger(_logger, [as_record], {"run_id": self._run_id})
        logger.log(level, event, **fields)
