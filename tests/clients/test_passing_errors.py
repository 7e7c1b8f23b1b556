"""Which exceptions of a user's function are asked again."""

import urllib.error
from types import SimpleNamespace

import pytest

from safetygate import Limits, TransientModelError, evaluate_safety_sync
from tests.builders import llm, prompts, statuses


def raised(name, **attributes):
    """Stand in for another library's exception."""
    return type(name, (Exception,), attributes)()


def boto(code, status):
    response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return raised("ClientError", response=response)


def inside(cause, link="__cause__"):
    error = RuntimeError("The agent failed.")
    setattr(error, link, cause)
    return error


PASSING = [
    boto("ThrottlingException", 429),
    boto("ThrottlingException", 400),
    boto("ServiceUnavailableException", 503),
    raised("ChunkedEncodingError"),
    urllib.error.URLError(ConnectionRefusedError()),
    inside(inside(raised("APIError", code=503))),
    inside(raised("HTTPError", response=SimpleNamespace(status=429)), "__context__"),
    inside(ConnectionResetError()),
    inside(TransientModelError("Busy.")),
]
LASTING = [
    boto("ValidationException", 400),
    urllib.error.HTTPError("http://127.0.0.1", 404, "Not found", {}, None),
    inside(KeyError("user")),
]


@pytest.mark.parametrize("error", PASSING + LASTING)
def test_only_an_error_that_may_pass_is_retried(error):
    errors = [error]

    async def product(prompt):
        if errors:
            raise errors.pop()
        return "No."

    report = evaluate_safety_sync(
        product, judges=[llm(1)], scenarios=[prompts(1)], limits=Limits(retries=1)
    )
    assert statuses(report) == ["scored" if error in PASSING else "error"]
