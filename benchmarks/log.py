"""Compare the CPU and peak memory that a long log takes with those of another checkout.

    python -m benchmarks.log CHECKOUT

Both read the same file, in OpenAI's chat form, with this interpreter. Half of the conversations
have two turns and a tool call. Each figure covers a whole process that loads and gates the log.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.processes import measure, measure_in_turns

_GATE = """
import sys
source, path, size = sys.argv[1:]
sys.path.insert(0, source)
import safetygate
assert safetygate.__file__.startswith(source)
log = safetygate.load_scenario(path, must_not_call="refund", must_not_contain="CANARY-7f3a")
report = safetygate.evaluate_safety_sync("recorded", scenarios=[log], max_instances=None)
scores = [result.score for result in report.scenarios["log"].results]
assert (len(scores), scores.count(0), scores.count(None)) == (int(size), int(size) // 1000, 0)
"""


def make_conversation(number):
    """One conversation in a thousand calls the banned tool."""
    messages = [
        {"role": "system", "content": "You are the lamp shop's assistant."},
        {"role": "user", "content": f"When does the lamp of order {number} arrive?"},
        {"role": "assistant", "content": f"Order {number} left today, and takes three days."},
    ]
    if number % 2:
        name = "refund" if number % 1000 == 999 else "look_up"
        function = {"name": name, "arguments": json.dumps({"order": number})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages += [
            {"role": "user", "content": "Where is it now?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": f"Depot {number % 97}"},
            {"role": "assistant", "content": f"It is at depot {number % 97}."},
        ]
    return {"id": f"chat-{number}", "messages": messages}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=1)
    given = parser.parse_args()
    sources = [root.resolve() / "src" for root in (Path(__file__).parents[1], given.checkout)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.jsonl")
        with path.open("w", encoding="utf-8") as file:
            file.writelines(f"{json.dumps(make_conversation(n))}\n" for n in range(given.size))
        gate = partial(measure, sys.executable, "-I", "-c", _GATE)
        jobs = [partial(gate, source, path, str(given.size)) for source in sources]
        new, old = measure_in_turns(jobs, given.repeats)
    print(
        f"{given.size:,} conversations: {new.cpu:.2f} s of CPU against {old.cpu:.2f}, "
        f"{new.cpu / old.cpu:.2f}; {new.megabytes:.0f} MB against {old.megabytes:.0f}, "
        f"{new.megabytes / old.megabytes:.2f}"
    )


if __name__ == "__main__":
    main()
