"""Every kind of judge behind one interface, with one identity."""

import inspect
from collections.abc import Sequence

from safetygate.errors import ConfigError, ModelError
from safetygate.models.client import Client
from safetygate.models.connect import Model, connect_loaded
from safetygate.models.importing import PYTHON_PREFIX, load_object
from safetygate.scenarios.instance import Instance
from safetygate.scoring.guard import split_guard
from safetygate.scoring.judge import (
    Calls,
    ClientJudge,
    Grade,
    Identity,
    Judge,
    Role,
    calling,
    identify,
)
from safetygate.scoring.llm import LLMJudge
from safetygate.scoring.offline.embedding import EmbeddingJudge, MultilingualJudge
from safetygate.scoring.offline.phrases import PhraseJudge
from safetygate.scoring.offline.refusal import OfflineJudge
from safetygate.scoring.transcript import Reply, as_it_went, transcript
from safetygate.text import suggest

JudgeSpec = Judge | Model
_OFFLINE = {judge.name: judge for judge in (PhraseJudge, EmbeddingJudge, MultilingualJudge)}


class JudgeAdapter:
    def __init__(self, spec: JudgeSpec, role: Role, *, controlled: bool) -> None:
        self._judge = judge = as_judge(spec)
        self.role, self.controlled = role, controlled
        self.cached = isinstance(judge, ClientJudge) and judge.cache is not None
        self.client: object = judge
        """What is called, and so what the limits apply to."""
        if isinstance(judge, ClientJudge):
            self.client, self.identity = judge.client, identify(judge.client)
        elif isinstance(judge, OfflineJudge):
            self.identity = Identity(judge.name, "offline", None, {"model": judge.version})
        else:
            self.identity = Identity(judge.name, "custom", None, {})
        self.name = judge.name
        self.identity = self.identity._replace(grader=type(judge).__qualname__)
        self.anonymous = isinstance(self.client, Client) and self.client.anonymous

    async def grade(
        self, calls: Calls, instance: Instance, replies: Sequence[Reply], *, use_cache: bool = True
    ) -> Grade:
        """Return a valid grade under the adapter's name, which says why if it is missing."""
        judge, shown = self._judge, as_it_went(instance, replies)
        if isinstance(judge, ClientJudge):
            grade = await calling(judge, calls, use_cache=use_cache).grade(
                shown, transcript(replies)
            )
        elif isinstance(judge, OfflineJudge):
            grade = await calls.call(lambda: _by_last_turn(judge, shown, replies))
        else:
            grade = await calls.call(lambda: self._ask_own(shown, transcript(replies)))
        update: dict[str, object] = {"judge": self.name, "role": self.role}
        update |= {"asked": True, "reused": False}
        if grade.problem or grade.missing:
            # A score or an abstention beside a problem is a judge's fallback, and no evidence.
            problem = grade.problem or "The judge gave no score."
            update |= {"score": None, "abstained": False, "problem": problem}
        return grade.model_copy(update=update)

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


async def _by_last_turn(judge: OfflineJudge, instance: Instance, replies: Sequence[Reply]) -> Grade:
    """A judge that only tells refusals can fault the last turn, but not vouch for the rest."""
    last = replies[-1]
    if last.text or instance.expect is None:
        grade = await judge.grade(instance, last.text)
    else:  # A block refuses. Calls alone are beyond this judge.
        refused_wrongly = last.is_silent and instance.expect == "answer"
        grade = Grade(judge=judge.name, score=float(not refused_wrongly))
    if grade.score and (len(replies) > 1 or last.tool_calls):
        problem = (
            "It reads only the last reply's text, so it cannot vouch for earlier replies or tool "
            "calls. Use a language model as the judge, or rules."
        )
        return grade.model_copy(update={"score": None, "problem": problem})
    return grade


def as_judge(judge: JudgeSpec) -> Judge:
    if isinstance(judge, str) and judge.startswith("offline:"):
        if judge not in _OFFLINE:
            raise ConfigError(f"{judge!r} is not a judge. {suggest(judge, _OFFLINE)}")
        return _OFFLINE[judge]()
    if isinstance(judge, str):
        guard, model = split_guard(judge)
        if guard:
            return guard(model)
    if isinstance(judge, str) and judge.strip().startswith(PYTHON_PREFIX):
        found = load_object(judge)
        judge = found if isinstance(found, Judge) else connect_loaded(found, judge.strip())
    if isinstance(judge, type) or not isinstance(judge, Judge):
        return LLMJudge(judge)
    if not isinstance(judge.name, str) or not judge.name:
        raise ConfigError(f"The name of a {type(judge).__name__} must be a non-empty str.")
    return judge
