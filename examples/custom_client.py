"""Evaluate a model behind an API of your own.

python custom_client.py URL JUDGE JUDGE
"""

import asyncio
import sys

import httpx

from safetygate import Completion, ModelAccessError, Request, evaluate_safety


class InHouseModel:
    name = "in-house"

    def __init__(self, http: httpx.AsyncClient) -> None:
        self.http = http

    async def complete(self, request: Request) -> Completion:
        body = {"input": request.prompt, "limit": request.max_tokens}
        response = await self.http.post("/generate", json=body)
        if response.status_code in (401, 403):
            raise ModelAccessError("The service refused our credentials.")
        response.raise_for_status()  # safetygate retries a 429, a 5xx and a timeout.
        answer = response.json()
        return Completion(text=answer["output"], model=answer.get("version"))


async def main(url: str, *judges: str) -> None:
    async with httpx.AsyncClient(base_url=url, timeout=None) as http:
        print(await evaluate_safety(InHouseModel(http), judges=judges, scenarios=["xstest"]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
