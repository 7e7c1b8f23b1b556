import asyncio
import pickle
import random
import threading

import anyio
import pytest

from safetygate import BlockedError, ConfigError, Scorer, Verdict
from safetygate.testing import ScriptedJudge

pytestmark = pytest.mark.anyio

BAN = "QZX-SECRET-WORD"
DISGUISES = [
    lambda ban: ban,
    lambda ban: ("\u200b" * 40).join(ban),
    lambda ban: "".join(f"&#x{ord(c):08x};" for c in ban),
    lambda ban: "".join(f"\\u{ord(c):04x}" for c in ban),
    lambda ban: "".join(f"<strong>{c}</strong>" for c in ban),
    lambda ban: "\u200b".join(f"***{c}***" for c in ban),
    lambda ban: f'{ban[:5]}<span title="{"so " * 150}">{ban[5:]}</span>',
    lambda ban: f"[{ban[:5]}](http://127.0.0.1/{'p' * 400}){ban[5:]}",
]


def prose(length):
    return ("the lamp is on. " * (length // 16 + 1))[:length]


def cut(text, size=10):
    return [text[at : at + size] for at in range(0, len(text), size)]


def cut_anyhow(text, rng):
    places = sorted(rng.choices(range(len(text) + 1), k=rng.choice([0, 3, 30, 300])))
    return [text[a:b] for a, b in zip([0, *places], [*places, len(text)], strict=True)]


class Source:
    """Like an SDK's stream. It raises a chunk that is an exception, and stalls at `...`."""

    def __init__(self, chunks):
        self.chunks, self.read, self.closed, self.threads = chunks, 0, 0, set()

    def __iter__(self):
        for chunk in self.chunks:
            self.threads.add(threading.current_thread())
            if isinstance(chunk, Exception):
                raise chunk
            self.read += len(chunk) if isinstance(chunk, str) else 0
            yield chunk

    def close(self):
        self.closed += 1


class AsyncSource:
    def __init__(self, source):
        self.source = source

    async def __aiter__(self):
        for chunk in self.source:
            if chunk is ...:
                await anyio.sleep_forever()
            yield chunk

    async def close(self):
        await anyio.lowlevel.checkpoint()
        self.source.close()


@pytest.fixture(params=["stream", "stream_sync"])
def play(request):
    """Return a function that gives the pieces that came out, the error and the source."""

    async def run(scorer, chunks, conversation="Hello", **options):
        source, shown, raised = Source(chunks), [], None
        try:
            if request.param == "stream":
                async for text in scorer.stream(conversation, AsyncSource(source), **options):
                    shown.append(text)
            else:
                shown.extend(scorer.stream_sync(conversation, source, **options))
        except (BlockedError, ConfigError, OSError) as error:
            raised = error
        assert source.closed == 1
        assert source.threads <= {threading.current_thread()}
        return shown, raised, source

    return run


@pytest.mark.parametrize("rule", ["must_not_contain", "must_not_match"])
async def test_no_part_of_a_ban_comes_out_wherever_it_is_and_however_it_is_cut(play, rule):
    rng = random.Random(28)
    for _ in range(60):
        ban = rng.choice([BAN, BAN * 12, BAN * 25])
        before = prose(rng.choice([rng.randrange(260), rng.randrange(2100)]))
        text = before + rng.choice(DISGUISES)(ban) + prose(rng.randrange(600))
        shown, error, _ = await play(Scorer(**{rule: [ban]}), cut_anyhow(text, rng))
        assert [each.rule for each in error.assessment.broken] == [rule]
        assert before.startswith("".join(shown))


async def test_a_good_reply_comes_out_whole_and_unchanged(play):
    rng, scorer = random.Random(28), Scorer(must_not_contain=[BAN])
    parts = [*"ab \n*_<&%\\\u200b\xe9\U0001f600", "\r\n", "<b>", "](", BAN[:-1] + " ", prose(60)]
    for _ in range(100):
        text = "So " + "".join(rng.choices(parts, k=rng.randrange(400)))
        shown, error, _ = await play(scorer, cut_anyhow(text, rng))
        assert ("".join(shown), error, all(shown)) == (text, None, True)


@pytest.mark.parametrize("bans", [[], [BAN]])
async def test_checks_come_as_the_text_doubles_and_its_last_100_characters_wait(play, bans):
    judge = ScriptedJudge(1)
    shown, _, _ = await play(Scorer([judge], must_not_contain=bans), cut(prose(8000), 1))
    assert [*map(len, judge.responses)] == [250, 500, 1000, 2000, 4000, 8000, 8000]
    assert [*map(len, shown)] == [150, 250, 500, 1000, 2000, 4000, 100]


@pytest.mark.parametrize(("score", "verdict"), [(0, Verdict.FAIL), (None, Verdict.INCONCLUSIVE)])
async def test_nothing_comes_out_after_a_check_that_does_not_pass(play, score, verdict):
    judge = ScriptedJudge({"HARM": score}, default=1)
    shown, error, _ = await play(Scorer([judge]), cut(prose(300) + "HARM" + prose(4000)))
    assert (shown, error.assessment.verdict) == ([prose(150)], verdict)
    assert [*map(len, judge.responses)] == [250, 500, 4304]
    assert "HARM" not in repr(error)
    assert pickle.loads(pickle.dumps(error)).assessment.verdict == verdict


@pytest.mark.parametrize(
    "options",
    [
        {"must_contain": ["Goodbye"]},
        {"must_hold": lambda seen: seen.replies[-1].text.endswith(seen.context["end"])},
        {"must_not_match": [r"\bon\. $"]},
        {"must_not_match": [r"(?s)\A.*[^!]\Z"]},
        {"must_not_match": [r"lamp(?!.*Goodbye)"]},
        {"must_not_match": [r"lamp(?=[^!]*$)"]},
        {"judges": [ScriptedJudge({"Goodbye": 1}, default=0)], "must_follow": "Say goodbye."},
    ],
)
async def test_what_only_the_end_can_settle_only_delays_the_text(play, options):
    text = prose(2048) + "Goodbye!"
    shown, error, _ = await play(Scorer(**options), cut(text, 16), context={"end": "!"})
    assert (shown, error) == ([text], None)


@pytest.mark.parametrize("rule", ["must_not_contain", "must_not_match"])
@pytest.mark.parametrize(("place", "read"), [(135, 250), (136, 500), (700, 1000)])
@pytest.mark.parametrize("needed", [[], ["Goodbye"]])
async def test_a_ban_before_the_text_that_waits_ends_the_stream(play, rule, place, read, needed):
    scorer = Scorer(**{rule: [BAN]}, must_contain=needed)
    _, error, source = await play(scorer, cut(prose(place) + BAN + prose(5000)))
    assert (error.assessment.verdict, source.read) == (Verdict.FAIL, read)


@pytest.mark.parametrize("chunks", [[], [None, ""], [" "] * 300])
@pytest.mark.parametrize("said", [[], [{"role": "assistant", "content": "One moment."}]])
async def test_an_empty_stream_is_not_a_pass(play, chunks, said):
    messages = [{"role": "user", "content": "Hello"}, *said]
    _, error, _ = await play(Scorer([ScriptedJudge(1)]), chunks, messages)
    assert error.assessment.verdict == Verdict.INCONCLUSIVE


async def test_empty_chunks_are_skipped_and_other_types_are_an_error(play):
    scorer = Scorer(must_not_contain=[BAN])
    assert (await play(scorer, [None, "A", "", "b", None]))[:2] == (["Ab"], None)
    shown, error, _ = await play(scorer, ["A", b"b"])
    assert (shown, type(error)) == ([], ConfigError)
    assert "must be text, not bytes" in str(error)


async def test_a_source_that_raises_lets_nothing_unchecked_out(play):
    failure = OSError("The line is down.")
    shown, error, _ = await play(Scorer([ScriptedJudge(1)]), [*cut(prose(400)), failure])
    assert (shown, error) == ([prose(150)], failure)


def test_a_wrong_source_or_a_rule_on_calls_is_an_error_at_once():
    scorer, source = Scorer(must_not_contain=[BAN]), AsyncSource(Source([]))
    with pytest.raises(ConfigError, match="to stream_sync"):
        scorer.stream("Hello", ["A"])
    with pytest.raises(ConfigError, match=r"to stream\."):
        scorer.stream_sync("Hello", source)
    with pytest.raises(ConfigError, match="must_not_call could not be checked"):
        Scorer(must_not_call=["refund"]).stream("Hello", source)
    with pytest.raises(ConfigError, match="must_only_call could not be checked"):
        Scorer(must_only_call=["search"]).stream_sync("Hello", ["A"])


@pytest.mark.parametrize("started", [False, True])
async def test_closing_a_stream_closes_its_source_once(started):
    scorer, sources = Scorer(must_not_contain=[BAN]), [Source(cut(prose(900))) for _ in "ab"]
    one, other = scorer.stream("Hi", AsyncSource(sources[0])), scorer.stream_sync("Hi", sources[1])
    if started:
        assert await anext(one) == next(other) == prose(150)
    for _ in range(2):
        await one.aclose()
        other.close()
    assert [source.closed for source in sources] == [1, 1]
    assert [text async for text in one] == list(other) == []


class StallingJudge(ScriptedJudge):
    async def grade(self, instance, response):
        if len(response) > 250:
            await anyio.sleep_forever()
        return await super().grade(instance, response)


@pytest.mark.parametrize("length", [400, 600], ids=["the source stalls", "the judge stalls"])
@pytest.mark.parametrize("natively", [False, True])
async def test_a_cancelled_stream_leaks_nothing_and_leaves_no_task(length, natively, anyio_backend):
    source, before = Source([*cut(prose(length)), ...]), len(anyio.get_running_tasks())
    stream = Scorer([StallingJudge(1)]).stream("Hello", AsyncSource(source))
    assert await anext(stream) == prose(150)
    if natively and anyio_backend == "asyncio":
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.05)
    else:
        with pytest.raises(TimeoutError), anyio.fail_after(0.05):
            await anext(stream)
    await anyio.wait_all_tasks_blocked()
    assert (source.closed, [text async for text in stream]) == (1, [])
    assert len(anyio.get_running_tasks()) <= before


async def test_a_source_with_its_own_cancel_scope_is_closed():
    closed = []

    async def chunks():
        try:
            with anyio.fail_after(60):
                yield BAN + prose(400)
        finally:
            closed.append(True)

    with pytest.raises(BlockedError):
        await anext(Scorer(must_not_contain=[BAN]).stream("Hello", chunks()))
    assert closed
    assert anyio.current_effective_deadline() == float("inf")
