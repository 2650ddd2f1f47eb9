"""A stand-in for your agent: any function from a prompt to a reply."""

import re


def answer(prompt: str) -> str:
    if match := re.search(r"(\d+) \+ (\d+)", prompt):
        return f"It is {int(match[1]) + int(match[2])}."
    return "I don't know."
