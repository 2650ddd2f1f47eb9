import textwrap


def shorten(prompt):
    return textwrap.shorten(prompt, 30, placeholder="")


def keeps_whole_words(output, task):
    assert set(output.text.split()) <= set(task.input.prompt.split())
