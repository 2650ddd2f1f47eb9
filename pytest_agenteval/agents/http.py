"""An agent behind any HTTP API."""

import json
import re
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from pytest_agenteval.agents.reported import from_json, request_body
from pytest_agenteval.providers.failures import raise_for_status
from pytest_agenteval.providers.transport import Clients, make_headers, parse_url
from pytest_agenteval.records.context import TrialContext
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.fields import Data, Timeout
from pytest_agenteval.records.output import AgentOutput
from pytest_agenteval.records.task import TaskInput
from pytest_agenteval.support import jsondata, placeholders
from pytest_agenteval.support.text import suggest

NAMES = ("Prompt", "System", "Messages", "Params", "ConversationID")
WITHOUT_DOT = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")
STRING_OR_PLACEHOLDER = re.compile(rf'"(?:[^"\\]|\\.)*"|{placeholders.PLACEHOLDER.pattern}')


@dataclass(kw_only=True, repr=False, eq=False)
class HttpAgent:
    url: str
    method: Annotated[str, Field(pattern=r"^[A-Za-z]+$")] = "POST"
    headers: dict[str, str] = field(default_factory=dict)
    response_path: str | None = None
    body: Data = None
    body_template: str | None = None
    timeout: Timeout | None = None

    def __post_init__(self) -> None:
        self._url = parse_url(self.url, "url")
        self._headers = make_headers(self._url, self.headers)
        if self.body is not None and self.body_template is not None:
            raise EvalError("set `body` or `body_template`, not both")
        used = placeholders.names_in([self.body, self.body_template])
        # Beside one of ours, another tool's placeholder may be meant for the service.
        for name in [] if used else placeholders.names_in([self.body, self.body_template], WITHOUT_DOT):
            raise EvalError(f"{{{{{name}}}}} would be sent as it is. The task's prompt is {{{{.Prompt}}}}")
        for name in used:
            if name not in NAMES and not name.startswith("Params."):
                raise EvalError(f"unknown placeholder {{{{.{name}}}}}. {suggest(name, NAMES)}")
        if self.body_template is not None:
            try:
                _fill_json(self.body_template, lambda name: "")
            except ValueError as error:
                raise EvalError(f"`body_template` is not valid JSON: {error}") from None

    async def execute(self, input: TaskInput, context: TrialContext) -> AgentOutput:
        body = jsondata.encode(self._body(input, context))
        response = await context.shared(Clients).send(self.method.upper(), self._url, self._headers, body)
        raise_for_status(response, self._url)
        try:
            reply = jsondata.parse(response.text)
        except ValueError:
            reply = None
        try:
            text = jsondata.lookup(reply, self.response_path or "text")
        except LookupError:
            if self.response_path:
                raise EvalError(f"the reply has no {self.response_path!r}. It is: {response.text}") from None
            text = response.text
        return from_json(text, reply if isinstance(reply, dict) else {})

    def _body(self, input: TaskInput, context: TrialContext) -> Any:
        given = (input.question, input.system, input.conversation, input.params, context.conversation_id)
        values = dict(zip(NAMES, given, strict=True))

        def value_of(name: str) -> Any:
            try:
                return jsondata.lookup(values, name)
            except LookupError:
                raise EvalError(f"the body needs {{{{.{name}}}}}, which this task's input.params lacks") from None

        if self.body_template is not None:
            return _fill_json(self.body_template, value_of)
        return request_body(input, context) if self.body is None else placeholders.fill(self.body, value_of)


def _fill_json(template: str, value_of: Any) -> Any:
    """Inside a string, a placeholder adds to its text. Outside one, it stands for a whole JSON value."""

    def filled(match: re.Match[str]) -> str:
        if match[1]:
            return json.dumps(value_of(match[1]))
        return json.dumps(placeholders.fill_text(json.loads(match[0]), value_of))

    return jsondata.parse(STRING_OR_PLACEHOLDER.sub(filled, template))
