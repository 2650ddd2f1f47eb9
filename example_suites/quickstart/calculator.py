"""A small agent: it does arithmetic, and converts between units by their ratio."""

import ast
import operator
import re

# Each unit's kind, and its size in the base unit of that kind.
UNITS = {
    "km": ("length", 1000.0),
    "miles": ("length", 1609.344),
    "feet": ("length", 0.3048),
    "metres": ("length", 1.0),
    "kg": ("mass", 1.0),
    "pounds": ("mass", 0.45359237),
    "hours": ("time", 3600.0),
    "minutes": ("time", 60.0),
    "celsius": ("temperature", 1.0),
    "fahrenheit": ("temperature", 5 / 9),
}
WORDS = {"plus": "+", "minus": "-", "times": "*", "divided by": "/", "% of": "/100*"}
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}


def answer(prompt: str) -> str:
    question = prompt.lower()
    if match := re.search(r"(-?[\d.]+) (\w+) (?:in|to) (\w+)", question):
        return convert(float(match[1]), match[2], match[3])
    for word, symbol in WORDS.items():
        question = question.replace(word, symbol)
    sums = re.findall(r"[\d(][\d\s.+\-*/()]*[\d)]", question)
    try:
        return f"It is {evaluate(ast.parse(max(sums, key=len), mode='eval').body):g}."
    except ZeroDivisionError:
        return "I cannot divide by zero."
    except (ValueError, SyntaxError):
        return "I cannot work that out."


def convert(amount: float, source: str, target: str) -> str:
    if source not in UNITS or target not in UNITS or UNITS[source][0] != UNITS[target][0]:
        return f"I cannot convert {source} to {target}."
    return f"That is {amount * UNITS[source][1] / UNITS[target][1]:.2f} {target}."


def evaluate(node: ast.expr) -> float:
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return node.value
    if isinstance(node, ast.BinOp) and type(node.op) in OPERATORS:
        return OPERATORS[type(node.op)](evaluate(node.left), evaluate(node.right))
    raise ValueError("not arithmetic")
