"""Programs that fail inside a library, each with what a report must say of it."""

import re
from typing import NamedTuple

# Words that mean something only to one who has read the library.
INSIDES = re.compile(r"1 / 0|a select picks|a constant holds NaN")


class Says(NamedTuple):
    """Parts of the message, the cause and the hint. None where there must be none."""

    message: str
    cause: str | None = ""
    hint: str | None = ""
    backward: bool = False

    def check(self, report):
        errors = [finding for finding in report.findings if finding.severity != "note"]
        assert len(errors) == 1, str(report)
        finding, cause = errors[0], errors[0].cause
        texts = finding.message, cause and cause.message, (cause and cause.hint) or finding.hint
        for part, text in zip(self, texts):
            assert text is None if part is None else part in (text or ""), str(report)
            assert not INSIDES.search(text or ""), str(report)
        assert finding.backward == self.backward, str(report)
