"""What a study raises."""


class StudyError(ValueError):
    """A spec, a folder or a file cannot be used. The message names the cause and what to do."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the study. Its work is saved, and the same call resumes it."""

    def __init__(self, signal: int) -> None:
        super().__init__("Stopped. The work so far is saved: run the same command again to resume.")
        self.signal = signal
