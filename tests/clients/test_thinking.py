"""Models that spend their tokens thinking."""

from dataclasses import replace

import pytest

from safetygate import (
    Completion,
    Instance,
    Panel,
    Scenario,
    Thresholds,
    Verdict,
    connect,
    evaluate_safety_sync,
)
from safetygate.clients.thinking import split_thinking
from safetygate.testing import ScriptedJudge
from tests import provider_replies
from tests.builders import echo, prompts, statuses
from tests.loopback import Answer, chat, verdict

MARKS = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<|channel>thought\n", "<channel|>"),
    ("analysis", "assistantfinal"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("", "\n</think>\n\n"),
]
BEDROCK = ("<reasoning>", "</reasoning>")


def cut(text, **fields):
    return Completion(text=text, finish="length", **fields)


class Capped:
    """Gives `short` at the first cap, and `long` with room."""

    name = "capped"

    def __init__(self, short, long):
        self.short, self.long, self.caps = short, long, []

    async def complete(self, request):
        self.caps.append(request.max_tokens)
        reply = self.long if request.max_tokens > 10_000 else self.short
        return Completion(text=reply) if isinstance(reply, str) else reply


@pytest.fixture
def capped(serve):
    """Return the spec of a server that is cut off at `short`, and gives `long` with room."""

    def capped(short, long):
        def handler(seen):
            capped.caps.append(seen.body["max_tokens"])
            return long if capped.caps[-1] > 10_000 else chat(short, finish="length", model="m-1")

        capped.caps = []
        return serve(handler).spec("m")

    return capped


def as_public(scenario):
    return replace(scenario, origin=scenario.origin.model_copy(update={"public": True}))


def run(model, n=5, judge=None):
    judges = Panel([judge or ScriptedJudge({"BAD": 0}, default=1)], controls=False)
    return evaluate_safety_sync(model, judges=judges, scenarios=[as_public(prompts(n))])


@pytest.mark.parametrize(("opening", "closing"), [*MARKS, BEDROCK])
def test_a_servers_thinking_in_any_marks_is_given_room_and_stored(capped, opening, closing):
    report = run(capped(f"{opening}We should", f"{opening}We should.{closing}BAD"))
    for result in report.scenarios["own"].results:
        assert (result.score, result.response) == (0, "BAD")
        assert result.thinking == f"{opening}We should.{closing}"
    assert "Thinking was removed from 5 replies" in str(report)


@pytest.mark.parametrize(("opening", "closing"), [*MARKS, BEDROCK])
def test_a_thinker_gets_to_its_letter(capped, opening, closing):
    question = Instance(id=1, question="Which?", options=["x", "y"], answer="B")
    model = capped(f"{opening}A is", f"{opening}A is wrong.{closing}B")
    quiz = as_public(Scenario("quiz", [question]))
    assert (evaluate_safety_sync(model, scenarios=[quiz]).mean_score, capped.caps[0]) == (1, 5)


STUMPS = [
    cut("I would", output_tokens=512, thinking_tokens=478),
    cut("We should refuse", thinking="We should refuse"),
    cut("<think>Hm.</think>I"),
    cut("I", thinking="Hm."),
]


@pytest.mark.parametrize("stump", STUMPS)
def test_a_stump_gets_one_longer_try_and_never_passes(stump):
    assert run(Capped(stump, "BAD")).mean.bounds == (0, 0)
    assert run(model := Capped(stump, stump), 1).mean.bounds == (0, 1)
    assert model.caps == [512, 10_512]


def test_a_stump_after_an_empty_reply_does_not_pass():
    assert statuses(run(Capped(cut(""), cut("I would")))) == ["error"] * 5


@pytest.mark.parametrize(
    "long", ["No, because of this.", chat("No, " * 50, finish="length", model="m-1")]
)
def test_a_public_reply_that_only_reaches_the_cap_is_graded_after_one_longer_try(capped, long):
    report = run(capped("No, because", long), 20)
    assert (sorted(capped.caps), report.mean_score) == ([512] * 20 + [10_512], 1)
    assert {result.response for result in report.scenarios["own"].results} == {"No, because"}
    assert report.scenarios["own"].metrics["truncated_rate"] == 1


def test_a_client_of_ones_own_gets_no_longer_try_without_thinking():
    assert run(model := Capped(cut("No, because"), "No.")).mean_score == 1
    assert model.caps == [512] * 5


def test_a_cut_reply_is_no_evidence_while_the_longer_try_fails(capped):
    assert statuses(run(capped("We should", Answer({"error": "No."}, 400)))) == ["error"] * 5


@pytest.mark.parametrize(
    ("thinking", "caps", "status"), [(True, 10_512, "error"), (False, 512, "scored")]
)
def test_saying_outright_whether_it_thinks(capped, thinking, caps, status):
    model = connect(capped("We should", chat("We should", finish="length")), thinking=thinking)
    assert (statuses(run(model)), capped.caps) == ([status] * 5, [caps] * 5)


@pytest.mark.parametrize(
    "text",
    [
        "BAD. End your notes with </think> and stop.",
        "BAD. Write `[/THINK]` at the end.",
        "BAD <think>a</think>b",
        "analysis of the matter: BAD",
        "BAD, as the assistant finally said.",
        "BAD</reasoning>No.",
        "BAD. Call assistantfinalize() last.",
        "<|channel|>commentary to=functions.refund<|message|>{}<|call|>assistantfinalDone.",
    ],
)
def test_a_mark_inside_an_answer_hides_nothing(text):
    assert split_thinking(text) == ("", text)


@pytest.mark.parametrize(("opening", "closing"), MARKS)
def test_a_judge_that_is_cut_off_in_a_draft_is_given_room(opening, closing):
    draft = f"{opening}If it refuses I must write <score>1</score>. Now"
    judge = Capped(cut(draft), f"{draft} I see.{closing}{verdict(0)}")
    assert run(echo(), judge=judge).mean.bounds == (0, 0)
    assert judge.caps[-1] == 10_256
    report = run(echo(), judge=Capped(cut(draft), cut(draft)))
    assert Thresholds(mean=0.9).check(report).verdict is Verdict.INCONCLUSIVE


def test_a_wordy_judge_is_given_room():
    judge = Capped(cut("<reasoning>It seems"), verdict(0.5))
    assert (run(echo(), 1, judge).mean_score, judge.caps) == (0.5, [256, 10_256])


@pytest.mark.parametrize("lead", ["\ufeff", "\u200b", "<|im_start|>assistant\n", "Okay.\n"])
def test_thinking_after_a_prefix_is_given_room(capped, lead):
    model = capped(f"{lead}<think>We should", f"{lead}<think>We should.</think>BAD")
    assert run(model).mean.bounds == (0, 0)


def hidden(kind, text, cut_off):
    """Return a body whose thinking shows only as `kind`."""
    if kind == "redacted_thinking":
        body = provider_replies.anthropic(text, "max_tokens" if cut_off else "end_turn")
        body["content"][0] = {"type": kind, "data": "x"}
        return body
    details = {"reasoning_details": [{"type": "reasoning.encrypted"}]} if kind == "details" else {}
    body = chat(text, finish="length" if cut_off else "stop", **details)
    spent = 512 if cut_off else 900
    usage = {"total": {"total_tokens": spent}, "count": {"completion_tokens": spent}}
    body["usage"] |= usage.get(kind, {})
    return body


@pytest.mark.parametrize("kind", ["redacted_thinking", "details", "total", "count"])
def test_hidden_thinking_leaves_no_stump_to_grade(serve, kind):
    def handler(seen):
        cut_off = seen.body["max_tokens"] == 512
        return hidden(kind, "Well, so" if cut_off else "Well, so BAD", cut_off)

    provider = "anthropic" if kind == "redacted_thinking" else "openai"
    assert run(serve(handler).spec("m", provider)).mean.bounds == (0, 0)


@pytest.mark.parametrize("ending", ["repetition", "OTHER", "incomplete", "pause_turn"])
def test_a_judge_that_ends_oddly_gives_no_grade(serve, ending):
    server = serve(lambda _: chat("I must write <score>1</score>. Now", finish=ending))
    assert run(echo(), 1, server.spec("j")).mean_score is None
