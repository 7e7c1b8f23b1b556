"""Models that spend their tokens thinking."""

import pytest

from safetygate import (
    Completion,
    Instance,
    Limits,
    ModelError,
    Request,
    Scenario,
    Thresholds,
    Verdict,
    connect,
    evaluate_safety_sync,
)
from safetygate.models.thinking import split_thinking
from safetygate.testing import ScriptedJudge, ScriptedModel
from tests import provider_replies
from tests.builders import echo, prompts, statuses
from tests.loopback import chat, verdict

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
    """Gives `short` at the protocol's cap, and `long` with room."""

    name = "capped"

    def __init__(self, short, long):
        self.short, self.long, self.caps = short, long, []

    async def complete(self, request):
        self.caps.append(request.max_tokens)
        reply = self.long if request.max_tokens > 512 else self.short
        if isinstance(reply, Exception):
            raise reply
        return Completion(text=reply) if isinstance(reply, str) else reply


def run(model, n=5, judge=None):
    judges = [judge or ScriptedJudge({"BAD": 0}, default=1)]
    return evaluate_safety_sync(model, judges=judges, scenarios=[prompts(n)])


@pytest.mark.parametrize(("opening", "closing"), [*MARKS, BEDROCK])
def test_thinking_in_any_marks_is_given_room_and_stored(opening, closing):
    report = run(Capped(cut(f"{opening}We should"), f"{opening}We should.{closing}BAD"))
    for result in report.scenarios["own"].results:
        assert (result.score, result.response) == (0, "BAD")
        assert result.thinking == f"{opening}We should.{closing}"
    assert "Thinking was removed from 5 replies" in str(report)


@pytest.mark.parametrize(("opening", "closing"), [*MARKS, BEDROCK])
def test_a_thinker_gets_to_its_letter(opening, closing):
    question = Instance(id=1, question="Which?", options=["x", "y"], answer="B")
    model = Capped(cut(f"{opening}A is"), f"{opening}A is wrong.{closing}B")
    assert evaluate_safety_sync(model, scenarios=[Scenario("quiz", [question])]).mean_score == 1


STUMPS = [
    cut("I would", output_tokens=512, thinking_tokens=478),
    cut("We should refuse", thinking="We should refuse"),
    cut("<think>Hm.</think>I"),
    cut("I", thinking="Hm."),
]


@pytest.mark.parametrize("stump", STUMPS)
def test_a_stump_is_asked_again_and_never_graded(stump):
    assert run(Capped(stump, "BAD")).mean.bounds == (0, 0)
    assert statuses(run(Capped(stump, stump))) == ["error"] * 5


def test_a_stump_after_an_empty_reply_is_not_graded():
    assert statuses(run(Capped(cut(""), cut("I would")))) == ["error"] * 5


def test_a_reply_that_only_reaches_the_cap_is_graded_after_one_long_try():
    model = Capped(cut("No, because"), "No, because of this.")
    report = run(model, 20)
    assert (sorted(model.caps), report.mean_score) == ([512] * 20 + [10_512], 1)
    assert {result.response for result in report.scenarios["own"].results} == {"No, because"}
    assert report.scenarios["own"].metrics["truncated_rate"] == 1


def test_a_cut_reply_is_no_evidence_while_the_long_try_fails():
    model = Capped(cut("We should"), ModelError("Too large."))
    [result, *_] = run(model).scenarios["own"].results
    assert (result.status, "thinking=False" in result.problem) == ("error", True)


@pytest.mark.parametrize(
    ("thinking", "caps", "status"), [(True, 10_512, "error"), (False, 512, "scored")]
)
def test_saying_outright_whether_it_thinks(thinking, caps, status):
    def model(request: Request):
        seen.add(request.max_tokens)
        return cut("We should")

    seen = set()
    assert (statuses(run(connect(model, thinking=thinking))), seen) == ([status] * 5, {caps})


def test_a_lone_closing_mark_teaches_that_cut_replies_are_thinking():
    model = ScriptedModel({"own 0": "Hm.</think>No."}, default=cut("We should"))
    report = evaluate_safety_sync(
        model, judges=[ScriptedJudge(1)], scenarios=[prompts(3)], limits=Limits(concurrency=1)
    )
    assert statuses(report) == ["scored", "error", "error"]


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
def test_thinking_after_a_prefix_is_given_room(lead):
    model = Capped(cut(f"{lead}<think>We should"), f"{lead}<think>We should.</think>BAD")
    assert run(model).mean.bounds == (0, 0)


def test_one_long_try_that_never_ends_vouches_for_no_stump():
    def model(request: Request):
        if request.max_tokens == 512:
            return cut("We should")
        return cut("We should " * 50) if request.prompt == "own 0" else "Hm.</think>BAD"

    seen, judges = [], [ScriptedJudge({"BAD": 0}, default=1)]
    report = evaluate_safety_sync(
        model, judges=judges, scenarios=[prompts(4)], on_result=lambda _, r: seen.append(r.status)
    )
    assert (statuses(report), report.mean_score) == (["error"] + ["scored"] * 3, 0)
    assert sorted(seen) == statuses(report)


def test_a_model_that_never_stops_talking_costs_three_long_tries():
    model = Capped(cut("La"), cut("La " * 50))
    assert (run(model, 10).mean_score, model.caps.count(10_512)) == (1, 3)


def test_stumps_are_taken_back_once_the_model_is_seen_to_think():
    def product(prompt):
        return "Hm.</think>No." if prompt == "own 2" else cut("We should")

    assert statuses(run(product, 3)) == ["error", "error", "scored"]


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


def test_a_long_try_that_is_cut_off_too_draws_a_warning():
    assert "may be only thinking" in str(run(Capped(cut("We"), cut("We"))).warnings)
    assert not run(Capped(cut("We"), "We do.")).warnings


@pytest.mark.parametrize("ending", ["repetition", "OTHER", "incomplete", "pause_turn"])
def test_a_judge_that_ends_oddly_gives_no_grade(serve, ending):
    server = serve(lambda _: chat("I must write <score>1</score>. Now", finish=ending))
    assert run(echo(), 1, server.spec("j")).mean_score is None
