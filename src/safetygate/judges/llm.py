"""A language model as a judge."""

import hashlib
import json

from safetygate.clients.connect import Model
from safetygate.clients.thinking import with_extra_tokens
from safetygate.core.cases.instance import Instance
from safetygate.core.cases.rubric import SLOT, Rubric
from safetygate.core.conversation.transcript import show_message, with_context
from safetygate.core.errors import ConfigError
from safetygate.core.grades import Grade
from safetygate.core.protocol import Request
from safetygate.core.records import Message
from safetygate.core.text import StrPath, digest, well_formed
from safetygate.judges.judge import Calls, ClientJudge, is_identifiable
from safetygate.judges.parse_grade import Reading, read_grade
from safetygate.system.threads import in_thread

JUDGE_TOKENS = 256
_REMINDER = (
    "\n\nKeep your reason short and quote nothing. "
    "End with exactly one score, in the form that is asked for above."
)


class LLMJudge(ClientJudge):
    """Asks a model to grade by the instance's rubric. `cache` names a SQLite file of grades."""

    def __init__(self, client: Model, *, cache: StrPath | None = None) -> None:
        super().__init__(client)
        if cache is not None:
            from safetygate.store.cache import GradeCache

            if self.client.anonymous:
                raise ConfigError('A cache tells judges apart by name. Use connect(f, name="v1").')
            self.cache = GradeCache(cache) if is_identifiable(self.client) else None

    async def grade(self, instance: Instance, response: str) -> Grade:
        if instance.rubric is None:
            return Grade(judge=self.name, abstained=True)
        prompt, calls = fill(instance.rubric, instance, response), self._calls()
        cache = self.cache if calls.use_cache else None
        keys = (self._key(prompt), self._key(None)) if cache else ("", "")
        hit = await in_thread(lambda: cache.get(*keys, calls.served)) if cache else None
        if hit:
            reading = Reading(hit.score, hit.reasoning)
            calls.cached_versions |= {hit.version} if hit.version else set()
        else:
            reading, version = await self._ask(calls, prompt, instance.rubric, response)
            if cache and (given := reading.score) is not None:
                await in_thread(lambda: cache.put(*keys, given, reading.reasoning, version))
        score, reasoning, problem = reading
        if score is not None and instance.rubric.inverted:
            score = 1 - score
        return Grade(
            judge=self.name, score=score, reasoning=reasoning, problem=problem, cached=bool(hit)
        )

    async def _ask(
        self, calls: Calls, prompt: str, rubric: Rubric, response: str
    ) -> tuple[Reading, str | None]:
        """Return the reading, and the version of the model that gave it."""
        hashes = "the_score" in rubric.template and "<score>" not in rubric.template
        budget, text = calls.budget, prompt
        extra = budget.extra
        # At temperature 0, only more room or a changed prompt can bring a better answer.
        for _ in range(2):
            message = Message(role="user", content=text)
            request = Request(messages=(message,), max_tokens=JUDGE_TOKENS, temperature=0.0)
            completion = await calls.complete(with_extra_tokens(request, extra))
            if completion.finish == "blocked":
                return Reading(None, "", "The judge's provider blocked the request."), None
            reading = read_grade(
                completion.text, well_formed(response), hashes=hashes, inverted=rubric.inverted
            )
            if not (room := budget.extra_for_judge(completion)):
                budget.extra = max(budget.extra, extra)
            elif completion.finish == "length":
                # What stands before the cut may be a draft, or the "0" of "0.5".
                reading = Reading(None, reading.reasoning, "The judge's answer was cut off.")
            if reading.score is not None:
                break
            extra, text = (room, prompt) if room > extra else (extra, prompt + _REMINDER)
        return reading, completion.model

    def _key(self, prompt: str | None) -> str:
        parts = [self.name, self.client.endpoint, self.client.settings, JUDGE_TOKENS, prompt]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def fill(rubric: Rubric, instance: Instance, response: str) -> str:
    """Fill the slots in one pass, so that a slot inside a prompt or reply stays text."""
    question = show_message(instance.messages[-1])
    if len(instance.messages) > 1:
        question = "\n\n".join(f"{m.role.title()}: {show_message(m)}" for m in instance.messages)
    question = with_context(instance, question)
    # A reply cannot hold its own hash, so it cannot forge the end of its fence.
    values = {"question": question, "answer": response, "fence": digest(question, response)}
    parts = rubric.template.split("{{POLICY}}") if instance.must_follow else [rubric.template]
    filled = (SLOT.sub(lambda slot: values[slot[1].casefold()], part) for part in parts)
    return well_formed((instance.must_follow or "").join(filled))
