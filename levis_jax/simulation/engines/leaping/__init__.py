"""One leap: how far it may go, and what happens on the way. docs/leaps.md has the method."""
