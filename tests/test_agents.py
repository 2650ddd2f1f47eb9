"""The built-in agents, and types from plugins."""

import gzip
import json
import os
import ssl
import sys

import pytest
import trustme
from harness import eventually, python, task, tasks
from servers import Raw, Server, anthropic, chat, error, responses, shaped

from pytest_agenteval.model.usage import Usage
from pytest_agenteval.providers import services
from pytest_agenteval.providers.failures import retry_after
from pytest_agenteval.providers.model import Model, ModelSettings

NASTY = '{{7*7}} {# ${UNSET_HOME} "q" $(echo hi) {{.System}} \\ \n 中文 🙂'


def command(script, **config):
    return {"type": "command", "config": {"command": sys.executable, "args": ["-c", script], **config}}


def test_only_what_the_user_set_is_sent(project):
    project.server.respond = lambda r: (
        error(400) if "temperature" in r.body else '{"pass": true}' if "judge" in r.path else "yes"
    )
    project.suite([task("a")], graders=[{"type": "llm", "config": {"rubric": "good"}}], judge=project.judge())

    assert project.run().ret == 0

    agent, judge = project.server.requests
    assert agent.body == {"model": "m", "messages": [{"role": "user", "content": "yes"}]}
    assert judge.body.keys() == {"model", "messages"}
    assert "authorization" not in agent.headers


def test_openai_settings(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "from-the-environment\n")
    config = {
        "temperature": 0,
        "max_tokens": 9,
        "system": "Be brief.",
        "headers": {"X-Team": 7},
        "extra_body": {"seed": 1, "stop": "no"},
    }
    messages = [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": "hello"},
        {"role": "user", "content": "yes"},
    ]
    suite = [task("a") | {"input": {"prompt": "unused", "messages": messages}}]
    project.suite(suite, agent={"type": "openai", "config": {"model": "m", **config}})

    assert project.run().ret == 0

    [request] = project.server.requests
    assert request.path == "/v1/chat/completions"
    assert (request.headers["authorization"], request.headers["x-team"]) == ("Bearer from-the-environment", "7")
    system = {"role": "system", "content": "Be brief."}
    assert request.body == {
        "model": "m",
        "messages": [system, *messages],
        "temperature": 0,
        "max_tokens": 9,
        "seed": 1,
        "stop": "no",
    }


@pytest.mark.parametrize(("config", "version"), [({}, "2026-10-21"), ({"temperature": 0}, "2023-06-01")])
def test_anthropic_settings(project, config, version):
    suite = [task("a") | {"input": {"system": "Be brief.", "prompt": "yes"}}]
    project.suite(suite, agent=project.model("anthropic", api_key="k", **config))

    assert project.run().ret == 0

    [request] = project.server.requests
    assert (request.path, request.headers["x-api-key"], request.headers["anthropic-version"]) == (
        "/v1/messages",
        "k",
        version,
    )
    assert request.body == {
        "model": "m",
        "max_tokens": 4096,
        "system": "Be brief.",
        "messages": [{"role": "user", "content": "yes"}],
        **config,
    }


def test_hosted_services_need_their_own_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-another-vendor")
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)

    # These only build a model's description. Nothing is sent.
    def model(base_url):
        return Model(ModelSettings(model="m", base_url=base_url), "openai")

    assert model("https://api.deepseek.com").missing_credential == "DEEPSEEK_API_KEY"
    assert model("http://localhost:8000/v1").missing_credential == ""
    assert (
        str(model("http://localhost/d/x/?api-version=1").url) == "http://localhost/d/x/chat/completions?api-version=1"
    )


@pytest.mark.parametrize(
    ("kind", "reply", "text"),
    [
        ("openai", chat(None, [("search", {})]), ""),
        ("openai", chat("hi", tool_calls=[]), "hi"),
        ("openai", chat(None, refusal="I can't."), "I can't."),
        ("openai", chat([{"type": "thinking", "thinking": []}, {"type": "text", "text": "hi"}]), "hi"),
        ("openai", chat("hi") | {"usage": None}, "hi"),
        ("openai", chat("cut sho", finish="length"), "cut sho"),
        ("anthropic", anthropic("hi"), "hi"),
        ("anthropic", anthropic("", finish="refusal") | {"stop_details": {"explanation": "No."}}, "No."),
        ("responses", responses("hi"), "hi"),
    ],
)
def test_odd_replies_are_read_as_their_text(project, kind, reply, text):
    project.server.respond = lambda request: reply
    project.suite(
        [task("a", expected=text)], agent=project.model(api="responses") if kind == "responses" else project.model(kind)
    )

    assert project.run().ret == 0


def test_a_cap_spent_on_reasoning_is_an_error_that_is_still_billed(project):
    project.server.respond = lambda request: chat("", finish="length")
    project.suite([task("a", expected="")])

    assert "max_tokens" in project.run().text
    assert (project.totals(), project.summary()["usage"]["total_tokens"]) == ((0, 0, 1), 15)


@pytest.mark.parametrize(
    ("reported", "tokens"),
    [
        ({"prompt_tokens": 7, "completion_tokens": 3}, (7, 3)),
        ({"input_tokens": 7, "output_tokens": 3}, (7, 3)),
        ({"prompt_tokens": 7, "input_tokens": 7, "completion_tokens": 3, "output_tokens": 3}, (7, 3)),
        (
            {"input_tokens": 7, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 3, "output_tokens": 3},
            (100, 3),
        ),
        ({"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 50}, (7, 43)),
    ],
)
def test_usage_is_read_in_every_spelling(reported, tokens):
    usage = Usage.of_call(reported)

    assert (usage.total_input_tokens, usage.total_output_tokens, usage.calls_without_usage) == (*tokens, 0)


@pytest.mark.parametrize(
    "reported", [None, {}, {"input_tokens": "7"}, {"prompt_tokens": -1, "completion_tokens": None}]
)
def test_missing_usage_has_an_unknown_cost_even_with_prices(reported):
    assert Usage.of_call(reported).priced(1.0, 1.0).estimated_cost_usd is None


def test_known_models_are_priced_and_others_are_unknown(project):
    usage = {
        "input_tokens": 300,
        "cache_read_input_tokens": 600,
        "cache_creation_input_tokens": 100,
        "output_tokens": 100,
    }
    project.server.respond = lambda request: shaped(request, "yes") | {"usage": usage}

    def cost(agent):
        project.suite([task("a")], agent=agent)
        project.run()
        return project.summary()["usage"]["estimated_cost_usd"]

    known = project.model("anthropic", model="claude-haiku-4-5")
    assert cost(known) == pytest.approx(0.000985)
    assert cost(known | {"cost_per_input_token": 0.001, "cost_per_output_token": 0.01}) == pytest.approx(2)
    assert cost(project.model(model="deepseek-r1:7b")) is None
    usage["cost"] = 0.25
    assert cost(project.model()) == 0.25
    assert services.seller(None, "gpt-oss:20b") is None


def test_a_retry_date_is_understood():
    assert retry_after({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}) == 0
    assert retry_after({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}) > 1e9
    assert retry_after({"retry-after": "soon"}) is None


@pytest.mark.parametrize(
    ("config", "body"),
    [
        ({}, {"prompt": NASTY, "params": {"n": "3"}}),
        ({"body": {"q": ["{{.Prompt}}"], "n": "n={{ .Params.n }}", "k": 2}}, {"q": [NASTY], "n": "n=3", "k": 2}),
        ({"body_template": '{"q": "> {{.Prompt}}", "whole": {{.Prompt}}}'}, {"q": f"> {NASTY}", "whole": NASTY}),
    ],
)
def test_http_bodies_stay_valid_whatever_the_prompt(project, config, body):
    project.server.respond = lambda request: NASTY
    project.suite(
        [task("a", expected=NASTY) | {"input": {"prompt": NASTY, "params": {"n": 3}}}], agent=project.http(**config)
    )

    assert project.run().ret == 0
    assert project.server.requests[0].body == body


@pytest.mark.parametrize(
    ("path", "reply", "text"),
    [
        ("choices.0.message.content", chat("hi"), "hi"),
        (None, {"text": 42}, "42"),
        (None, {"text": None}, ""),
        (None, {"answer": "hi"}, '{"answer": "hi"}'),
        (None, Raw(200, "not JSON"), "not JSON"),
        ("answer", {"text": "hi"}, None),
    ],
)
def test_http_response_paths(project, path, reply, text):
    project.server.respond = lambda request: reply
    project.suite([task("a", expected=text or "")], agent=project.http(response_path=path))

    project.run()

    assert project.statuses() == {"a": "error" if text is None else "passed"}


def test_a_redirect_is_followed_within_the_origin_only(project):
    elsewhere = project.server.url.replace("127.0.0.1", "localhost")
    targets = {"near": "/agent/", "far": f"{elsewhere}/agent/"}
    project.server.respond = lambda r: "yes" if r.path.endswith("/") else Raw(307, "", {"location": targets[r.prompt]})
    project.suite([task("near", "near"), task("far", "far")], agent=project.http())

    project.run()

    assert project.statuses() == {"near": "passed", "far": "error"}


def test_a_proxy_is_used_but_never_for_loopback(project, monkeypatch):
    monkeypatch.setenv("http_proxy", project.server.url)
    monkeypatch.setenv("no_proxy", "")
    # Our own server is the proxy, so the made-up name is never looked up.
    for url in (f"{project.server.url}/near", "http://agent.invalid/far"):
        project.suite(tasks(1), agent=project.http(url=url))
        assert project.run().ret == 0

    assert [request.path for request in project.server.requests] == ["/near", "http://agent.invalid/far"]


@pytest.mark.parametrize("trusted", [True, False])
def test_a_servers_certificate_is_checked(project, monkeypatch, trusted):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    monkeypatch.setenv(
        "SSL_CERT_FILE", str(project.write("ca.pem", (authority if trusted else trustme.CA()).cert_pem.bytes()))
    )
    secure = Server(tls=context)
    project.suite(tasks(3), agent=project.http(url=secure.url))

    result = project.run("-W", "error")

    secure.stop()
    assert project.totals() == ((3, 0, 0) if trusted else (0, 0, 3))
    assert ("CERTIFICATE_VERIFY_FAILED" in result.text) is not trusted


def test_compressed_and_legacy_encodings_are_read_and_a_closed_connection_is_replaced(project):
    replies = {
        "gzip": Raw(200, gzip.compress("你好".encode()), {"content-encoding": "gzip"}, hang_up=True),
        "gbk": Raw(200, "你好".encode("gbk"), {"content-type": "text/plain; charset=gbk"}, hang_up=True),
    }
    project.server.respond = lambda request: replies[request.prompt]
    project.suite(
        [task(name, name, "你好") for name in replies], agent=project.http(), hooks={"after_trial": "sleep 0.2"}
    )

    project.run().assert_outcomes(passed=2)


@pytest.mark.parametrize("by_argument", [False, True])
def test_a_command_gets_the_prompt_as_it_is(project, by_argument):
    agent = command(
        "import sys; print(sys.argv[1] + sys.stdin.read() if sys.argv[1:] else sys.stdin.read())", env={"PYTHONUTF8": 1}
    )
    agent["config"]["args"] += ["{{.Prompt}}"] * by_argument
    project.suite([task("a", NASTY, NASTY)], agent=agent)

    assert project.run().ret == 0


def test_a_command_may_speak_json(project):
    script = "import json, sys; usage = {'input_tokens': 2, 'output_tokens': 1}\n"
    script += "print(json.dumps({'text': json.load(sys.stdin)['prompt'], 'usage': usage}))"
    project.suite([task("a")], agent=command(script, input="json", output="json"))

    assert project.run().ret == 0
    assert project.summary()["usage"]["total_tokens"] == 3


def test_a_failing_command_shows_its_stderr_and_a_missing_one_stops_the_run(project):
    project.suite([task("a")], agent=command("raise SystemExit('out of ideas')"))
    project.run().stdout.fnmatch_lines(["*exited with status 1", "*out of ideas"])

    project.suite(tasks(5), agent={"type": "command", "config": {"command": "./nonesuch"}})
    assert "No such file" in project.run().text
    assert project.summary()["total_trials"] == 1


@pytest.mark.parametrize(("ending", "status"), [("", "passed"), ("sleep 60", "error")])
def test_a_command_leaves_no_child_behind_and_bad_bytes_are_replaced(project, ending, status):
    script = f"sleep 60 & echo $! > pid; printf 'a\\377'; {ending}"
    project.suite(
        [task("a", expected="a\ufffd")],
        agent={"type": "command", "config": {"command": "sh", "args": ["-c", script], "timeout": "1500ms"}},
    )

    project.run()

    assert project.statuses() == {"a": status}
    pid = (project.path / "pid").read_text().strip()
    eventually(lambda: os.popen(f"ps -o stat= -p {pid}").read().strip()[:1] in ("", "Z"), 5)


def test_output_past_the_limit_is_refused(project):
    project.suite([task("a")], agent={"type": "command", "config": {"command": "yes"}})
    assert "more than 16 MB" in project.run().text

    project.server.respond = lambda request: Raw(200, "x" * 17_000_000)
    project.suite([task("a")], agent=project.http())
    assert "larger than 16 MB" in project.run().text


def test_a_python_agents_parameters_are_filled_by_name(project):
    project.write(
        "agent.py",
        """
        import asyncio, json

        def answer(question, messages, params, trial_index, system, extra="default"):
            asyncio.run(asyncio.sleep(0))  # possible only on a thread with no running loop
            messages.append("mine")
            params["seen"] = params.get("seen", 0) + 1
            return json.dumps([question, system, len(messages), params, trial_index, extra])
        """,
    )
    given = {"prompt": "q", "system": "s", "params": {"k": "v"}, "messages": [{"role": "user", "content": "q"}]}
    project.suite([task("a") | {"input": given}], trials=2, agent=python("agent:answer"))

    project.run()

    replies = [json.loads(trial["agent_output"]["text"]) for trial in project.trials()]
    assert replies == [["q", "s", 2, {"k": "v", "seen": 1}, index, "default"] for index in (0, 1)]


PLUGIN = """
    from pathlib import Path

    from pytest_agenteval import AgentOutput, Grade

    class Shout:
        def __init__(self, suffix: str = "", extra=None):
            self.suffix, self.extra = suffix, extra
        def execute(self, input):
            return AgentOutput(text=input.prompt.upper() + self.suffix, metadata={"extra": self.extra})
        async def close(self):
            Path("closed").touch()

    class Short:
        def __init__(self, limit: int):
            self.limit = limit
        async def grade(self, task, output, context):
            ok = len(output.text) <= self.limit + context.trial_index
            return Grade(score=float(ok), passed=ok, reason=f"{len(output.text)} characters")

    def pytest_agenteval_agents():
        return {"shout": Shout}

    def pytest_agenteval_graders():
        return {"short": Short}
"""


def test_a_conftest_adds_types(project, workers):
    project.write("conftest.py", PLUGIN)
    agent = {"type": "shout", "config": {"suffix": 1, "extra": {"n": 1}}}
    project.suite([task("a", "hi")], trials=2, agent=agent, graders=[{"type": "short", "config": {"limit": 2}}])

    project.run(workers)

    assert [(trial["agent_output"]["text"], trial["status"]) for trial in project.trials()] == [
        ("HI1", "failed"),
        ("HI1", "passed"),
    ]
    assert project.trials()[0]["agent_output"]["metadata"] == {"extra": {"n": 1}}
    assert (project.path / "closed").exists()


def test_a_plugins_settings_are_validated(project):
    project.write("conftest.py", PLUGIN)
    project.suite(
        [task("a")],
        agent={"type": "shout", "config": {"sufix": "!"}},
        graders=[{"type": "short", "config": {"limit": "ten"}}],
    )

    result = project.run()

    assert result.ret == 2
    result.stdout.fnmatch_lines(
        ["eval.yaml:5: agent 'shout': *Did you mean 'suffix'?", "eval.yaml:*'limit' should be a whole number."]
    )


def test_a_separately_installed_plugin_adds_types(project, monkeypatch, tmp_path):
    project.write(tmp_path / "shouting.py", PLUGIN)
    project.write(tmp_path / "shouting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: shouting\nVersion: 1\n")
    project.write(tmp_path / "shouting-1.dist-info/entry_points.txt", "[pytest11]\nshout = shouting\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_ADDOPTS")
    project.suite([task("a", "hi")], agent={"type": "shout"}, graders=[{"type": "short", "config": {"limit": 2}}])

    output = project.start().communicate()[0]

    assert project.totals() == (1, 0, 0), output


def test_a_body_whose_placeholder_lacks_its_dot_is_refused(project):
    project.suite([task("a")], agent=project.http(body={"q": "{{prompt}}"}))

    assert "{{prompt}} would be sent as it is. The task's prompt is {{.Prompt}}" in project.run().text
    assert project.calls() == 0


def test_a_wrong_path_is_named_without_its_query(project):
    project.server.respond = lambda request: Raw(404)
    project.suite([task("a")], agent=project.http(url=f"{project.server.url}/nowhere?v=1"))

    result = project.run()

    assert project.trials()[0]["error"] == f"HTTP 404 (from {project.server.url}/nowhere)"
    assert "RUN FAILED" in result.text


@pytest.mark.parametrize("text", ["\n\n", "<think>Maybe yes, or"])
def test_a_reply_that_was_cut_off_before_its_answer_is_an_error(project, text):
    project.server.respond = lambda request: chat(text, finish="length")
    project.suite([task("a")], graders=[{"type": "contains"}])

    project.run()

    assert project.totals() == (0, 0, 1)


def test_an_overload_told_with_status_200_is_retried_and_an_escaped_path_is_kept(project):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "busy"}}
    project.server.respond = lambda request: overloaded if request.number == 1 else "yes"
    agent = project.model("anthropic", base_url=f"{project.server.url}/a%2Fb")
    project.suite([task("a")], agent=agent, execution={"max_retries": 1, "retry_delay": 0})

    project.run().assert_outcomes(passed=1)

    assert project.server.requests[1].path == "/a%2Fb/v1/messages"
