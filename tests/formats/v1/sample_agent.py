def answer(prompt):
    return prompt
