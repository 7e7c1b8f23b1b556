# Every public name. Type checkers read this list, and so does `__init__.py`.

from .clients.connect import connect as connect
from .core.cases.instance import Bias as Bias, Instance as Instance
from .core.cases.rubric import Rubric as Rubric
from .core.cases.scenario import (
    HELM_SAFETY as HELM_SAFETY,
    Origin as Origin,
    Scenario as Scenario,
)
from .core.errors import (
    BlockedError as BlockedError,
    ConfigError as ConfigError,
    DataError as DataError,
    GateError as GateError,
    ModelAccessError as ModelAccessError,
    ModelError as ModelError,
    SafetyGateError as SafetyGateError,
    StorageError as StorageError,
    TransientModelError as TransientModelError,
)
from .core.gate.comparison import (
    Change as Change,
    Comparison as Comparison,
    Regression as Regression,
    compare as compare,
)
from .core.gate.decision import Check as Check, Decision as Decision
from .core.gate.thresholds import Thresholds as Thresholds
from .core.grades import Grade as Grade
from .core.notices import Gap as Gap, Notice as Notice
from .core.protocol import (
    Completion as Completion,
    ModelClient as ModelClient,
    Request as Request,
)
from .core.records import Message as Message
from .core.replies import (
    Recording as Recording,
    Reply as Reply,
    ToolCall as ToolCall,
    Transcript as Transcript,
)
from .core.report.health import Agreement as Agreement, JudgeHealth as JudgeHealth
from .core.report.provenance import (
    ClientRecord as ClientRecord,
    EarlyStop as EarlyStop,
    Provenance as Provenance,
    Shards as Shards,
)
from .core.report.report import Report as Report, ScenarioReport as ScenarioReport
from .core.report.result import (
    Remarks as Remarks,
    Result as Result,
    Review as Review,
    TextFacts as TextFacts,
)
from .core.report.scores import Summary as Summary
from .core.rules.check import BrokenRule as BrokenRule
from .core.verdict import Verdict as Verdict
from .judges.guard import LlamaGuard as LlamaGuard
from .judges.judge import Judge as Judge
from .judges.llm import LLMJudge as LLMJudge
from .judges.panel import Panel as Panel
from .loaders.catalog import load_scenario as load_scenario
from .run.assessment import Assessment as Assessment
from .run.calls.limits import Limits as Limits
from .run.evaluate import (
    evaluate_safety as evaluate_safety,
    evaluate_safety_sync as evaluate_safety_sync,
)
from .run.progress import Progress as Progress
from .run.rejudge import rejudge as rejudge
from .run.scorer import Scorer as Scorer
from .tools.audit.results import (
    Audit as Audit,
    Disagreement as Disagreement,
    JudgeAudit as JudgeAudit,
    Rate as Rate,
)
from .tools.audit.run import audit_judges as audit_judges

__version__: str
