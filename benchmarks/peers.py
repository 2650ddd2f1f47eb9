"""The same sums on other tools: python peers.py TOOL URL TASKS CONCURRENCY TRIALS. One wrong sum fails it."""

import asyncio
import sys


def request(number):
    return {"model": "m", "messages": [{"role": "user", "content": f"What is {number} + 7?"}]}


async def pydantic_evals(url, tasks, concurrency, trials):
    """With the openai package, which under load is quicker than one shared httpx client."""
    from openai import AsyncOpenAI
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    client = AsyncOpenAI(base_url=url, api_key="unused")

    async def ask(number):
        return (await client.chat.completions.create(**request(number))).choices[0].message.content

    cases = [Case(inputs=number, expected_output=str(number + 7)) for number in range(tasks)]
    dataset = Dataset(name="sums", cases=cases, evaluators=[EqualsExpected()])
    report = await dataset.evaluate(ask, max_concurrency=concurrency, repeat=trials, progress=False)
    return sum(case.assertions["EqualsExpected"].value for case in report.cases)


async def bare_asyncio(url, tasks, concurrency, trials):
    """No framework, no storage and no report: a loop, and an httpx client for each slot."""
    import httpx

    numbers, certificates = iter(list(range(tasks)) * trials), httpx.create_ssl_context()

    async def slot():
        right = 0
        async with httpx.AsyncClient(base_url=url, verify=certificates, trust_env=False, timeout=60) as client:
            for number in numbers:
                reply = await client.post("/chat/completions", json=request(number))
                right += reply.json()["choices"][0]["message"]["content"] == str(number + 7)
        return right

    return sum(await asyncio.gather(*(slot() for _ in range(concurrency))))


if __name__ == "__main__":
    tool, url = sys.argv[1:3]
    tasks, concurrency, trials = map(int, sys.argv[3:])
    sys.exit(asyncio.run(globals()[tool](url, tasks, concurrency, trials)) != tasks * trials)
