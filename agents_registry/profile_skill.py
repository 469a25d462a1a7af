"""A slot-filling skill that asks for what it lacks, one question at a time. It needs no key."""

from enum import Enum

from spec27 import Artifact, Completed, InputRequired, Rejected, Skill


class Slot(Enum):
    EMAIL = "email"
    DEPARTMENT = "department"


class Profile(Skill):
    def on_request(self, state, progress, content):
        if content in state.session.load("names", []):
            return Rejected(f"{content} has a profile already.")
        state.task.save("name", content)
        state.set_slot(Slot.EMAIL)
        return InputRequired(f"Hello, {content}. What is your email?")

    def on_input_received(self, state, progress, content):
        if state.slot is Slot.EMAIL:
            if "@" not in content:
                return InputRequired("That has no @. What is your email?")  # The slot stays.
            state.task.save("email", content)
            state.set_slot(Slot.DEPARTMENT)
            return InputRequired("Which department are you in?")
        progress.send_update("Saving the profile")
        name = state.task.load("name")
        profile = {"name": name, "email": state.task.load("email"), "department": content}
        state.session.save("names", [*state.session.load("names", []), name])
        return Completed("Done.", artifacts=[Artifact.from_json("profile.json", profile)])


process = Profile()
