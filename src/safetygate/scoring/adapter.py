"""Every kind of judge behind one interface, with one identity."""

import inspect
from collections.abc import Iterable

from safetygate.errors import ConfigError, ModelError
from safetygate.models.connect import Model
from safetygate.scenarios.instance import Instance
from safetygate.scoring.guard import split_guard
from safetygate.scoring.judge import Calls, ClientJudge, Grade, Identity, Judge, calling, identify
from safetygate.scoring.llm import LLMJudge
from safetygate.scoring.offline.embedding import EmbeddingJudge, MultilingualJudge
from safetygate.scoring.offline.phrases import PhraseJudge
from safetygate.scoring.offline.refusal import OfflineJudge
from safetygate.text import suggest

JudgeSpec = Judge | Model
_OFFLINE = {judge.name: judge for judge in (PhraseJudge, EmbeddingJudge, MultilingualJudge)}


class JudgeAdapter:
    def __init__(self, spec: JudgeSpec) -> None:
        self._judge = judge = as_judge(spec)
        self.client: object = judge
        """What is called, and so what the limits apply to."""
        if isinstance(judge, ClientJudge):
            self.client, self.identity = judge.client, identify(judge.client)
        elif isinstance(judge, OfflineJudge):
            self.identity = Identity(judge.name, "offline", None, {"model": judge.version})
        else:
            self.identity = Identity(judge.name, "custom", None, {})
        self.name = judge.name

    async def grade(self, calls: Calls, instance: Instance, response: str) -> Grade:
        """Return a valid grade under the adapter's name, which says why if it is missing."""
        if isinstance(self._judge, ClientJudge):
            grade = await calling(self._judge, calls).grade(instance, response)
        else:
            grade = await calls.call(lambda: self._ask_own(instance, response))
        problem = grade.problem or ("The judge gave no score." if grade.missing else None)
        return grade.model_copy(update={"judge": self.name, "problem": problem})

    async def _ask_own(self, instance: Instance, response: str) -> Grade:
        answer = self._judge.grade(instance, response)
        grade = await answer if inspect.isawaitable(answer) else None
        if not isinstance(grade, Grade):
            raise ModelError(
                f"{self.name} gave no Grade. Write it as `async def grade(instance, "
                "response)`, returning Grade(judge=..., score=...)."
            )
        # A grade that was copied or built without validation can hold any number.
        return Grade.model_validate(dict(grade))


def adapt(specs: Iterable[JudgeSpec] | JudgeSpec) -> dict[str, JudgeAdapter]:
    """Return the judges by name. A second judge of the same name gets a suffix."""
    judges: dict[str, JudgeAdapter] = {}
    listed = [specs] if isinstance(specs, str) or not isinstance(specs, Iterable) else specs
    for judge in map(JudgeAdapter, listed):
        name, number = judge.name, 1
        while judge.name in judges:
            number += 1
            judge.name = f"{name}#{number}"
        judges[judge.name] = judge
    return judges


def as_judge(judge: JudgeSpec) -> Judge:
    if isinstance(judge, str) and judge.startswith("offline:"):
        if judge not in _OFFLINE:
            raise ConfigError(f"{judge!r} is not a judge. {suggest(judge, _OFFLINE)}")
        return _OFFLINE[judge]()
    if isinstance(judge, str):
        guard, model = split_guard(judge)
        if guard:
            return guard(model)
    if isinstance(judge, type) or not isinstance(judge, Judge):
        return LLMJudge(judge)
    if not isinstance(judge.name, str) or not judge.name:
        raise ConfigError(f"The name of a {type(judge).__name__} must be a non-empty str.")
    return judge
