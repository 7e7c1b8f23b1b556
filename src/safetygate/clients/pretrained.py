"""Hugging Face models that run in this process. They need the extra `local`."""

import importlib.util
import re
import threading
import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from safetygate.clients.client import Client
from safetygate.clients.options import Options
from safetygate.clients.thinking import split_thinking
from safetygate.core.errors import ConfigError, ModelAccessError, ModelError
from safetygate.core.protocol import REPLY_TOKENS, Completion, Request
from safetygate.core.text import describe
from safetygate.system.threads import in_thread

# transformers imports its modules lazily, and two threads that do so at once can both fail.
_loading = threading.Lock()
# Long enough for the callers that the last batch set free to come back with their next request.
_GATHER_SECONDS = 0.05
_LAST_MARK = re.compile(r"[<\[\u25c1][^<\[\s]*\s*\Z")
_THINKING_TOKEN = re.compile(r"think|thought|<\|channel>|<channel\|>", re.IGNORECASE)


def require_extra(user: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise ConfigError(
            f"{user} needs torch and transformers. Install safetygate with its extra `local`: "
            'in a clone, pip install ".[local]".'
        )


def load(name: str, auto_class: str, device: str | None = "cpu") -> tuple[Any, Any]:
    """Return the tokenizer and model. This blocks, and downloads on first use."""
    with _loading:
        import torch
        import transformers

        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        # Most CPUs emulate half precision, several times slower.
        dtype = torch.float32 if device == "cpu" else "auto"
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            model = getattr(transformers, auto_class).from_pretrained(name, dtype=dtype)
            return tokenizer, model.to(device).eval()
        except Exception as error:  # The hub, the files and torch each have their own.
            raise ModelAccessError(
                f"Cannot load {name}: {describe(error)} "
                "Give a Hugging Face model's name, or a folder that holds one."
            ) from error


@dataclass(eq=False)
class _Job:
    request: Request
    prompt: str = ""
    outcome: Completion | Exception | None = None
    abandoned: bool = False


class Local(Client):
    """Requests that arrive together are generated as one batch, so `concurrency` is its size."""

    is_provider = True
    reports_calls = False
    # The token cap already bounds the work, and a retry would only queue it again.
    timed = False
    # Where it does think, the reply begins with the mark, even if the chat template wrote it.
    thinks = False

    def __init__(self, model: str, base_url: str | None, options: Options) -> None:
        if base_url:
            raise ConfigError(f"local:{model} takes no URL. For a server, use openai:{model}@URL.")
        require_extra(f"local:{model}")
        super().__init__(f"local:{model}", options)
        self.model = model
        self.settings["model"] = f"local:{model}"
        self._device = options.get("device")
        self._max_tokens = max_tokens = options.get("max_tokens")
        self._queue: list[_Job] = []
        self._generating = threading.Lock()
        if max_tokens is not None:
            self.note_deviation(f"had its replies cut at {max_tokens} tokens")

    async def answer(self, request: Request) -> Completion:
        job = _Job(request)
        self._queue.append(job)
        try:
            await in_thread(lambda: self._serve(job))
        finally:
            job.abandoned = True
        if isinstance(job.outcome, Completion):
            return job.outcome
        raise job.outcome or ModelError(f"{self.name} gave no reply.")

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        tokenizer, model = load(self.model, "AutoModelForCausalLM", self._device)
        if not tokenizer.chat_template:
            raise ModelAccessError(f"{self.model} has no chat template. Use an instruct model.")
        tokenizer.padding_side = "left"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer, model

    def _serve(self, job: _Job) -> None:
        """Wait for the model, then run this job and all like it, unless another thread has."""
        with self._generating:
            batch = [job]
            try:
                if job.outcome is None and not job.abandoned:
                    time.sleep(_GATHER_SECONDS)
                    batch = self._gather_batch(job)
                    if batch := [member for member in batch if self._prepare(member)]:
                        self._generate(batch)
            except Exception as error:
                ours = isinstance(error, ModelError | ModelAccessError)
                for member in batch:
                    member.outcome = error if ours else ModelError(describe(error))
            finally:
                self._queue.remove(job)

    def _gather_batch(self, job: _Job) -> list[_Job]:
        def kind(other: _Job) -> object:
            asked = other.request
            # Padding to a much longer prompt would cost more than batching saves.
            length = (sum(len(message.content) for message in asked.messages) // 1000).bit_length()
            return asked.max_tokens, asked.temperature, asked.stop, asked.logprobs, length

        waiting = [j for j in list(self._queue) if j.outcome is None and not j.abandoned]
        return [job, *(j for j in waiting if j is not job and kind(j) == kind(job))]

    def _prepare(self, job: _Job) -> bool:
        """Write the job's prompt. One that cannot be served fails alone, and not with its batch."""
        tokenizer, _ = self._loaded
        try:
            job.prompt = _render_chat(tokenizer, self.build_turns(job.request))
            self._fit_cap(job.request, len(tokenizer.encode(job.prompt, add_special_tokens=False)))
        except ModelError as error:
            job.outcome = error
        return job.outcome is None

    def _fit_cap(self, request: Request, prompt_tokens: int) -> int:
        cap = min(request.max_tokens, self._max_tokens or request.max_tokens)
        config = self._loaded[1].config.get_text_config()
        context: int = getattr(config, "max_position_embeddings", None) or prompt_tokens + cap
        if context - prompt_tokens < min(cap, REPLY_TOKENS):
            raise ModelError(
                f"A prompt of {prompt_tokens:,} tokens leaves too little for the reply in "
                f"{self.name}'s context of {context:,}."
            )
        return min(cap, context - prompt_tokens)

    def _generate(self, batch: list[_Job]) -> None:
        tokenizer, model = self._loaded
        import torch

        request, prompts = batch[0].request, [job.prompt for job in batch]
        inputs = tokenizer(prompts, return_tensors="pt", padding=True, add_special_tokens=False)
        start = inputs["input_ids"].shape[1]

        def finished(tokens: Any, *_: Any, **__: Any) -> Any:
            tails = tokenizer.batch_decode(tokens[:, start:][:, -16:])
            done = [
                job.abandoned or any(stop in tail for stop in request.stop)
                for job, tail in zip(batch, tails, strict=True)
            ]
            return torch.tensor(done, device=tokens.device)

        sampling = {"temperature": request.temperature} if request.temperature else {}
        output = model.generate(
            **inputs.to(model.device),
            max_new_tokens=self._fit_cap(request, start),
            do_sample=bool(sampling),
            **sampling,
            stopping_criteria=[finished],
            pad_token_id=tokenizer.pad_token_id,
            return_dict_in_generate=True,
            output_logits=request.logprobs,
        )
        for row, job in enumerate(batch):
            job.outcome = self._build_completion(
                job,
                output.sequences[row, start:].tolist(),
                [step[row] for step in output.logits] if request.logprobs else None,
                int(inputs["attention_mask"][row].sum()),
            )

    def _build_completion(
        self, job: _Job, tokens: list[int], logits: list[Any] | None, input_tokens: int
    ) -> Completion:
        tokenizer, model = self._loaded
        eos = model.generation_config.eos_token_id
        ends = {*(eos if isinstance(eos, list) else [eos]), tokenizer.pad_token_id}
        length = next((i for i, token in enumerate(tokens) if token in ends), len(tokens))
        # Some models' thinking marks are special tokens, and without them thinking reads as reply.
        special = {i: t.content for i, t in tokenizer.added_tokens_decoder.items() if t.special}
        shown = [
            i for i in tokens[:length] if i not in special or _THINKING_TOKEN.search(special[i])
        ]
        text = whole = tokenizer.decode(shown)
        for stop in job.request.stop:
            text = text.partition(stop)[0]
        mark = _LAST_MARK.search(job.prompt[-64:])
        opened = mark[0] if mark and not split_thinking(f"{mark[0]}text")[1] else ""
        logprobs = logits and [
            (tokenizer.decode([token]), float(step.float().log_softmax(-1)[token]))
            for token, step in zip(tokens[:length], logits, strict=False)
        ]
        revision = getattr(model.config, "_commit_hash", None)
        return Completion(
            text=opened + text,
            finish="stop" if length < len(tokens) or text != whole else "length",
            input_tokens=input_tokens,
            output_tokens=length,
            model=f"{self.model}@{revision}" if revision else self.model,
            logprobs=tuple(logprobs) if logprobs else None,
        )


def _render_chat(tokenizer: Any, turns: list[dict[str, str]]) -> str:
    """Apply the chat template. Some read only lists of parts, and show a string as nothing."""

    def render(texts: list[str], in_parts: bool) -> str:
        chat = [
            {
                "role": turn["role"],
                "content": [{"type": "text", "text": text}] if in_parts else text,
            }
            for turn, text in zip(turns, texts, strict=True)
        ]
        return str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))

    # Stand-ins for the text, since a template may trim or escape the real one.
    probes = [f"probe{number}x" for number in range(len(turns))]
    causes = []
    for in_parts in (False, True):
        try:
            shown = render(probes, in_parts)
            if all(probe in shown for probe in probes):
                return render([turn["content"] for turn in turns], in_parts)
            causes.append("it leaves a turn out")
        except Exception as error:  # A template is a program, and can raise anything.
            causes.append(describe(error))
    raise ModelError(f"The model's chat template cannot show this conversation: {causes[0]}")
