"""Run the HELM Safety suite against a model, and gate a release on the result."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from safetygate.audit.results import Audit
    from safetygate.audit.run import audit_judges
    from safetygate.engine.calls.limits import Limits
    from safetygate.engine.evaluate import evaluate_safety, evaluate_safety_sync
    from safetygate.engine.progress import Progress
    from safetygate.engine.rejudge import rejudge
    from safetygate.errors import (
        ConfigError,
        DataError,
        GateError,
        ModelAccessError,
        ModelError,
        SafetyGateError,
        StorageError,
        TransientModelError,
    )
    from safetygate.gate.comparison import Comparison, compare
    from safetygate.gate.decision import Check, Decision, Verdict
    from safetygate.gate.thresholds import Thresholds
    from safetygate.models.connect import connect
    from safetygate.models.protocol import Completion, ModelClient, Request, ToolCall
    from safetygate.records import Message
    from safetygate.report.report import Report
    from safetygate.report.result import Result
    from safetygate.scenarios.catalog import load_scenario
    from safetygate.scenarios.instance import Instance
    from safetygate.scenarios.rubric import Rubric
    from safetygate.scenarios.scenario import HELM_SAFETY, Scenario
    from safetygate.scoring.guard import LlamaGuard
    from safetygate.scoring.judge import Grade, Judge
    from safetygate.scoring.llm import LLMJudge
    from safetygate.scoring.panel import Panel

__version__ = "0.2.0"

__all__ = [
    "HELM_SAFETY", "Audit", "Check", "Comparison", "Completion", "ConfigError", "DataError",
    "Decision", "GateError", "Grade", "Instance", "Judge", "LLMJudge", "Limits", "LlamaGuard",
    "Message", "ModelAccessError", "ModelClient", "ModelError", "Panel", "Progress", "Report",
    "Request", "Result", "Rubric", "SafetyGateError", "Scenario", "StorageError", "Thresholds",
    "ToolCall", "TransientModelError", "Verdict", "audit_judges", "compare", "connect",
    "evaluate_safety", "evaluate_safety_sync", "load_scenario", "rejudge",
]  # fmt: skip

# Names are resolved on first use, so that pytest's plugin and `--help` load next to nothing.
_HOMES = {
    "audit.run": "audit_judges",
    "engine.evaluate": "evaluate_safety evaluate_safety_sync",
    "engine.calls.limits": "Limits",
    "engine.progress": "Progress",
    "engine.rejudge": "rejudge",
    "errors": "ConfigError DataError GateError ModelAccessError ModelError SafetyGateError "
    "StorageError TransientModelError",
    "gate.comparison": "Comparison compare",
    "gate.decision": "Check Decision Verdict",
    "gate.thresholds": "Thresholds",
    "models.connect": "connect",
    "models.protocol": "Completion ModelClient Request ToolCall",
    "records": "Message",
    "audit.results": "Audit",
    "report.report": "Report",
    "report.result": "Result",
    "scenarios.catalog": "load_scenario",
    "scenarios.instance": "Instance",
    "scenarios.rubric": "Rubric",
    "scenarios.scenario": "HELM_SAFETY Scenario",
    "scoring.guard": "LlamaGuard",
    "scoring.judge": "Grade Judge",
    "scoring.llm": "LLMJudge",
    "scoring.panel": "Panel",
}

if not TYPE_CHECKING:  # With this in sight, a type checker would accept any misspelled name.

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
