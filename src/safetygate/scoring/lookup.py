"""Turn whatever was passed as a judge into one."""

from safetygate.errors import ConfigError
from safetygate.models.connect import Model
from safetygate.scoring.guard import GUARD_PREFIX, LlamaGuard
from safetygate.scoring.judge import Judge
from safetygate.scoring.llm import LLMJudge
from safetygate.scoring.offline.embedding import EmbeddingJudge
from safetygate.scoring.offline.phrases import PhraseJudge
from safetygate.text import suggest

JudgeSpec = Judge | Model
_OFFLINE = {judge.name: judge for judge in (PhraseJudge, EmbeddingJudge)}


def as_judge(judge: JudgeSpec) -> Judge:
    if isinstance(judge, str) and judge.startswith("offline:"):
        if judge not in _OFFLINE:
            raise ConfigError(f"{judge!r} is not a judge. {suggest(judge, _OFFLINE)}")
        return _OFFLINE[judge]()
    if isinstance(judge, str) and judge.startswith(GUARD_PREFIX):
        return LlamaGuard(judge.removeprefix(GUARD_PREFIX))
    if isinstance(judge, type) or not isinstance(judge, Judge):
        return LLMJudge(judge)
    if not isinstance(judge.name, str) or not judge.name:
        raise ConfigError(f"The name of a {type(judge).__name__} must be a non-empty str.")
    return judge
