"""The log of a run. It has names, ids and numbers, and no message that could quote a prompt."""

import logging

_logger = logging.getLogger("safetygate")


class Log:
    def __init__(self, run_id: str) -> None:
        self._run_id = run_id

    def info(self, event: str, **fields: object) -> None:
        self._write(logging.INFO, {"event": event, **fields})

    def debug(self, event: str, **fields: object) -> None:
        self._write(logging.DEBUG, {"event": event, **fields})

    def _write(self, level: int, fields: dict[str, object]) -> None:
        if _logger.isEnabledFor(level):
            from structlog.processors import KeyValueRenderer  # It loads slowly.

            fields["run_id"] = self._run_id
            line = KeyValueRenderer(key_order=["event", "run_id"])(_logger, "log", dict(fields))
            # As `extra`, the fields become keys in a host's JSON logs.
            _logger.log(level, line, extra=fields)
