"""The reverse walk, and the imperative style that is built on it."""
