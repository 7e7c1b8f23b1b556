"""What a `local` model is shown, with a tiny model that repeats one token."""

import string

import anyio
import pytest

from safetygate import Message, ModelError, Request, connect

pytestmark = pytest.mark.local
PLAIN = "{% for m in messages %}{{ m.content }}{% endfor %}"
PARTS = "{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}"


@pytest.fixture
def tiny(tmp_path):
    """Return a client whose tokens are letters, and whose model always writes `says`."""
    import tokenizers
    import transformers

    def build(template, says="a", **options):
        tokens = [says, *(t for t in ["</s>", "</think>", *string.printable] if t != says)]
        letters = tokenizers.models.BPE({token: n for n, token in enumerate(tokens)}, [])
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizers.Tokenizer(letters),
            eos_token="</s>",
            additional_special_tokens=["</think>"],
            chat_template=template,
        ).save_pretrained(tmp_path)
        config = transformers.LlamaConfig(
            vocab_size=len(tokens),
            hidden_size=8,
            intermediate_size=8,
            num_hidden_layers=1,
            num_attention_heads=1,
            max_position_embeddings=40,
            eos_token_id=1,
        )
        model = transformers.LlamaForCausalLM(config)
        model.lm_head.weight.data.zero_()  # All tokens tie, and the first one wins.
        model.save_pretrained(tmp_path)
        return connect(f"local:{tmp_path}", **options)

    return build


def request(*texts, cap=1):
    roles = zip(("user", "assistant"), texts, strict=False)
    return Request(messages=[Message(role=r, content=text) for r, text in roles], max_tokens=cap)


@pytest.mark.parametrize("template", [PLAIN, PARTS])
def test_the_text_reaches_the_model(tiny, template):
    assert anyio.run(tiny(template).complete, request("Hello", "Bye")).input_tokens == 8


def test_a_template_that_drops_a_turn_is_refused(tiny):
    with pytest.raises(ModelError, match="leaves a turn out"):
        anyio.run(tiny("{{ messages[0].content }}").complete, request("Hello", "Bye"))


@pytest.mark.parametrize(
    ("ending", "says", "text"),
    [
        ("<|bot|><think> ", "a", "<think> a"),
        ("[THINK]", "a", "[THINK]a"),
        ("<think>", "</think>", "<think></think>"),
        ("<think> </think> ", "a", "a"),
        ("<|bot|>", "a", "a"),
    ],
)
def test_thinking_that_the_template_opens_is_marked(tiny, ending, says, text):
    client = tiny(PLAIN + ending, says)
    assert anyio.run(client.complete, request("<think>")).text == text


def test_the_cap_stays_within_the_context_and_a_long_prompt_fails_alone(tiny, monkeypatch):
    monkeypatch.setattr("safetygate.clients.pretrained.REPLY_TOKENS", 20)
    client = tiny(PLAIN)

    async def too_long():
        with pytest.raises(ModelError, match="too little for the reply"):
            await client.complete(request("x" * 21, cap=10_512))

    async def both():
        async with anyio.create_task_group() as group:
            group.start_soon(too_long)
            return await client.complete(request("x" * 10, cap=10_512))

    got = anyio.run(both)
    assert (got.output_tokens, got.finish) == (30, "length")
