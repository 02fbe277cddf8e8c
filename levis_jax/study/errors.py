"""What a study raises."""

from levis_jax._host.errors import StudyError

__all__ = ["Interrupted", "StudyError"]


class Interrupted(KeyboardInterrupt):
    """A signal stopped the study. Its work is saved, and the same call resumes it."""

    def __init__(self, signal: int) -> None:
        super().__init__("Stopped. The work so far is saved: run the same command again to resume.")
        self.signal = signal
