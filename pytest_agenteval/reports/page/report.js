// Everything that comes from a run goes into the page as a text node, never as markup.
"use strict";

const PAGE_SIZE = 100;
const MOST_MARKS = 20;
const GLYPHS = { p: "✓", f: "✕", e: "!", n: "–" };
const SPEAKERS = { reasoning: "Reasoning", output: "Agent", tool_call: "Tool call", tool_result: "Tool result" };
const ORDERS = {
  rate: (a, b) => a.passes / a.planned - b.passes / b.planned,
  file: () => 0,
  id: (a, b) => (a.id < b.id ? -1 : 1),
  score: (a, b) => a.score - b.score,
  latency: (a, b) => b.latency - a.latency,
  cost: (a, b) => (b.cost ?? 0) - (a.cost ?? 0),
};

const byId = (id) => document.getElementById(id);
const { rows, others } = JSON.parse(byId("rows").textContent);
const sources = [...byId("details").children];
let matching = [];

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function badge(status) {
  return make("span", `badge ${status === "not run" ? "neutral" : status}`, `${GLYPHS[status[0]]} ${status}`);
}

function step(kind, label, ...content) {
  return make("div", `step ${kind}`, make("span", "quiet", ...[label].flat()), make("pre", "", ...content));
}

function whenFirstOpened(details, build) {
  details.addEventListener("toggle", () => details.append(make("div", "body", ...build())), { once: true });
  return details;
}

function diffSteps(runs) {
  const side = (sign, tag) => runs.map(([s, text]) => (s === "=" ? text : s === sign && make(tag, "", text)));
  return [make("h3", "", "Difference"), step("diff", "Expected", ...side("-", "del")), step("diff", "Actual", ...side("+", "ins"))];
}

function trialView(trial, open) {
  const title = make("summary", "", make("b", "", `Trial ${trial.number}`), badge(trial.status), make("span", "quiet", trial.facts));
  const details = whenFirstOpened(make("details", "trial", title), () => [
    ...trial.steps.map(([type, role, text]) => {
      const known = Object.hasOwn(SPEAKERS, type);
      return step(known ? type : "", known ? SPEAKERS[type] : role.replace(/^./, (c) => c.toUpperCase()), text);
    }),
    trial.error && step("problem", "Error", trial.error),
    trial.grades.length && make("h3", "", "Grades"),
    ...trial.grades.map(([name, status, score, reason]) => step("grade", badge(status), make("b", "", `${name} (score ${score})\n`), reason)),
    ...(trial.diff ? diffSteps(trial.diff) : []),
    ...Object.entries(trial.captured).map(([stream, text]) => step("", `Captured ${stream}`, text)),
  ]);
  details.open = open;
  return details;
}

function taskBody(row) {
  const task = JSON.parse(sources[row.position].textContent);
  const first = task.trials.find((trial) => trial.status !== "passed") ?? task.trials[0];
  const sides = task.sides.map((side) => make("div", "", make("p", "", make("b", "", `${side.name} `), badge(side.status)), make("pre", "", side.reply)));
  return [
    task.place && make("p", "quiet", task.place),
    ...Object.entries(task.expected).map(([key, text]) => step("", `Expected ${key.replace("_", " ")}`, text)),
    sides.length && make("div", "sides", ...sides),
    ...task.trials.map((trial) => trialView(trial, trial === first)),
  ];
}

function taskView(row) {
  const [change, before] = row.change ?? [];
  const notable = [row.flaky && "flaky", change && (before ? `${change}: was ${before}` : change)];
  const name = make(
    "span", "name", make("b", "", row.id), row.name && make("span", "quiet", `${row.name} `),
    ...notable.map((text) => text && make("span", "chip strong", text)),
    ...row.others.map((passes, index) => passes && make("span", "chip strong", `${others[index]}: ${passes}`)),
    ...row.tags.map((tag) => make("span", "chip", tag)),
  );
  const marks = make("span", "marks", ...[...row.marks.slice(0, MOST_MARKS)].map((mark) => make("i", `mark ${mark}`, GLYPHS[mark])));
  marks.ariaHidden = "true";
  const latency = row.latency < 1000 ? `${row.latency}ms` : `${(row.latency / 1000).toFixed(1)}s`;
  const numbers = make("span", "quiet number", `${row.passes}/${row.planned} · score ${row.score.toFixed(2)} · ${latency}`);
  const title = make("summary", "", badge(row.status), name, marks, numbers);
  return whenFirstOpened(make("details", "task", title), () => taskBody(row));
}

function mentions(row, words) {
  const inTranscript = (trial) => [trial.error, ...trial.steps.map((each) => each[2]), ...trial.grades.map((each) => each[3])];
  row.text ??= [row.id, row.name, row.prompt, ...row.tags, ...JSON.parse(sources[row.position].textContent).trials.flatMap(inTranscript)]
    .join("\n")
    .toLowerCase();
  return row.text.includes(words);
}

function showMore() {
  const list = byId("tasks");
  list.append(...matching.slice(list.childElementCount, list.childElementCount + PAGE_SIZE).map(taskView));
  byId("more").hidden = list.childElementCount === matching.length;
  byId("shown").textContent = `Showing ${list.childElementCount} of ${rows.length} tasks` + (matching.length < rows.length ? `; ${matching.length} match` : "");
}

function show(selected) {
  matching = selected;
  byId("tasks").replaceChildren();
  showMore();
}

function applyControls() {
  const words = byId("search").value.trim().toLowerCase();
  const status = byId("status").value;
  const tag = byId("tag").value;
  const flaky = byId("flaky").checked;
  const wanted = (row) =>
    (!status || row.status === status || (status === "not passed" && row.status !== "passed")) &&
    (!tag || row.tags.includes(tag)) &&
    (!flaky || row.flaky) &&
    (!words || mentions(row, words));
  show(rows.filter(wanted).sort(ORDERS[byId("sort").value]));
}

function jumpTo(event) {
  const row = rows[event.target.closest("[data-task]")?.dataset.task];
  if (!row) return;
  byId("search").value = row.id;
  show([row]);
  const view = byId("tasks").firstChild;
  view.open = true;
  view.firstChild.focus();
}

if (byId("tasks")) {
  rows.forEach((row, position) => (row.position = position));
  document.querySelector(".controls").addEventListener("input", applyControls);
  byId("more").addEventListener("click", showMore);
  byId("grid").addEventListener("click", jumpTo);
  applyControls();
}
