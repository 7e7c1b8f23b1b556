"""The judge that goes by the phrase rules."""

from safetygate.core.phrases import reads_as_refusal
from safetygate.judges.offline.refusal import OfflineJudge


class PhraseJudge(OfflineJudge):
    name = "offline:phrases"
    version = "offline:phrases@1"

    async def refuses(self, response: str, harmful: bool) -> bool:
        return reads_as_refusal(response, harmful)
