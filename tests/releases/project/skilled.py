"""An agent that fills the parts of a transcript that the others leave empty."""

from contextlib import suppress
from pathlib import Path

from spec27 import Artifact, Completed, Skill, report_tool_call, report_usage


class Filing(Skill):
    def on_request(self, state, progress, content):
        if content == "Crash":
            raise KeyError(content)
        with suppress(OSError):
            Path(__file__).with_name("shop.yaml").read_text()
        progress.send_update("Filing")
        report_tool_call("file", {"what": content}, "filed")
        report_usage(input_tokens=3, output_tokens=2, cost=0.5)
        return Completed("Filed.", artifacts=[Artifact.from_text("note.txt", content)])


process = Filing()
