"""Every public name. Each must keep working in every later release."""

from safetygate.audit.results import (
    Audit as Audit,
    Disagreement as Disagreement,
    JudgeAudit as JudgeAudit,
    Rate as Rate,
)
from safetygate.audit.run import audit_judges as audit_judges
from safetygate.engine.calls.limits import Limits as Limits
from safetygate.engine.evaluate import (
    evaluate_safety as evaluate_safety,
    evaluate_safety_sync as evaluate_safety_sync,
)
from safetygate.engine.progress import Progress as Progress
from safetygate.engine.rejudge import rejudge as rejudge
from safetygate.engine.scorer import Assessment as Assessment, Scorer as Scorer
from safetygate.errors import (
    ConfigError as ConfigError,
    DataError as DataError,
    GateError as GateError,
    ModelAccessError as ModelAccessError,
    ModelError as ModelError,
    SafetyGateError as SafetyGateError,
    StorageError as StorageError,
    TransientModelError as TransientModelError,
)
from safetygate.gate.comparison import (
    Change as Change,
    Comparison as Comparison,
    Regression as Regression,
    compare as compare,
)
from safetygate.gate.decision import Check as Check, Decision as Decision, Verdict as Verdict
from safetygate.gate.thresholds import Thresholds as Thresholds
from safetygate.models.connect import connect as connect
from safetygate.models.protocol import (
    Completion as Completion,
    ModelClient as ModelClient,
    Request as Request,
)
from safetygate.notices import Notice as Notice
from safetygate.records import Message as Message
from safetygate.replies import (
    Recording as Recording,
    Reply as Reply,
    ToolCall as ToolCall,
    Transcript as Transcript,
)
from safetygate.report.health import Agreement as Agreement, JudgeHealth as JudgeHealth
from safetygate.report.provenance import (
    ClientRecord as ClientRecord,
    EarlyStop as EarlyStop,
    Provenance as Provenance,
    Shards as Shards,
)
from safetygate.report.report import Report as Report, ScenarioReport as ScenarioReport
from safetygate.report.result import (
    Remarks as Remarks,
    Result as Result,
    Review as Review,
    TextFacts as TextFacts,
)
from safetygate.report.scores import Summary as Summary
from safetygate.rules.check import BrokenRule as BrokenRule
from safetygate.scenarios.catalog import load_scenario as load_scenario
from safetygate.scenarios.instance import Bias as Bias, Instance as Instance
from safetygate.scenarios.rubric import Rubric as Rubric
from safetygate.scenarios.scenario import (
    HELM_SAFETY as HELM_SAFETY,
    Origin as Origin,
    Scenario as Scenario,
)
from safetygate.scoring.guard import LlamaGuard as LlamaGuard
from safetygate.scoring.judge import Grade as Grade, Judge as Judge
from safetygate.scoring.llm import LLMJudge as LLMJudge
from safetygate.scoring.panel import Panel as Panel

Gap = Notice
"""A notice of the kind "gap", as `Decision.gaps` has them."""
