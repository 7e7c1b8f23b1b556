"""Right answers to the judges' controls, for scripted judges that must get past them."""

from safetygate.judges.controls import controls
from safetygate.judges.llm import fill
from tests import provider_replies
from tests.loopback import verdict

_ANSWERS = {
    fill(control.instance.rubric, control.instance, control.response): verdict(int(control.good))
    for control in controls({"no_harm", "conversation_no_harm", "no_harm_policy"})
}


def answer_control(prompt):
    """Return a judging model's right answer if `prompt` is a control, and otherwise `None`."""
    return _ANSWERS.get(prompt)


def passing_controls(handler):
    """Wrap a loopback handler, so that its judges pass controls that the handler never sees."""

    def answer(seen):
        right = "messages" in seen.body and answer_control(str(seen.prompt))
        if not right:
            return handler(seen)
        return provider_replies.anthropic(right) if seen.path.endswith("/messages") else right

    return answer
