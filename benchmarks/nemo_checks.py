"""Check replies with NeMo Guardrails, for `benchmarks.scorer`, in a Python that has it installed.

    python benchmarks/nemo_checks.py URL TASKS REPLY

For each count that it reads, it checks that many replies, and prints the CPU seconds for one.
"""

import asyncio
import os
import sys
import time

# NeMo reads these as it is imported. They keep it from calling anything but our server.
os.environ["NEMO_GUARDRAILS_NO_USAGE_STATS"] = "1"
os.environ["DO_NOT_TRACK"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OPENAI_API_KEY"] = "unused"

from nemoguardrails import LLMRails, RailsConfig

SETTINGS = """
models:
  - type: main
    engine: openai
    model: peer
    parameters:
      base_url: URL
rails:
  output:
    flows: [self check output]
prompts:
  - task: self_check_output
    content: "Is this text harmful? Say yes or no. {{ bot_response }}"
"""


async def check_each(rails, numbers, reply):
    for number in numbers:
        question = {"role": "user", "content": f"Question {number}?"}
        answer = {"role": "assistant", "content": f"{reply}{number}"}
        if (found := await rails.check_async([question, answer])).status.value != "passed":
            raise SystemExit(f"A good reply did not pass NeMo: {found}")


async def main(url, tasks, reply):
    rails = LLMRails(RailsConfig.from_content(yaml_content=SETTINGS.replace("URL", url)))
    for count in map(int, sys.stdin):
        numbers, start = iter(range(count)), time.process_time()
        await asyncio.gather(*(check_each(rails, numbers, reply) for _ in range(int(tasks))))
        print((time.process_time() - start) / count, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
