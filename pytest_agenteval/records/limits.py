"""Bounds on input, far above real use, so that a runaway file or reply is refused before memory runs out."""

MEGABYTE = 1024 * 1024

FILE_BYTES = 128 * MEGABYTE
NESTING = 64
# These two count a YAML alias each time that it is used.
FILE_VALUES = 4_000_000
FILE_CHARACTERS = 256 * MEGABYTE

TASKS = 200_000
TRIALS_PER_TASK = 10_000
TRIALS = 1_000_000
CONCURRENCY = 10_000

REPLY_BYTES = 16 * MEGABYTE
ATTACHMENT_BYTES = 32 * MEGABYTE
CAPTURED_CHARACTERS = 100_000
