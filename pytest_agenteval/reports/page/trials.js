// Shows a task and its trials. Everything from a run goes into the page as a text node, never as markup.
"use strict";

const GLYPHS = { p: "✓", f: "✕", e: "!", n: "–" };
const SPEAKERS = { reasoning: "Reasoning", output: "Agent", tool_call: "Tool call", tool_result: "Tool result" };
const MOST_MARKS = 20;

const byId = (id) => document.getElementById(id);
const stateInAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
const addressOf = (state) => `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function linkTo(href, className, ...children) {
  return Object.assign(make("a", className, ...children), { href });
}

function badge(status) {
  return make("span", `badge ${status === "not run" ? "neutral" : status}`, `${GLYPHS[status[0]]} ${status}`);
}

function marksView(marks) {
  return [...marks.slice(0, MOST_MARKS)].map((mark) => make("i", `mark ${mark}`, GLYPHS[mark]));
}

function step(kind, label, ...content) {
  return make("div", `step ${kind}`, make("span", "quiet", label), make("pre", "", ...content));
}

function diffSteps(title, runs, [first, second]) {
  const side = (sign, tag) => runs.map(([s, text]) => (s === "=" ? text : s === sign && make(tag, "", text)));
  return [make("h3", "", title), step("diff", first, ...side("-", "del")), step("diff", second, ...side("+", "ins"))];
}

function callsTable(calls) {
  const row = (tag, cells) => make("tr", "", ...cells.map((cell, column) => make(tag, column ? "number" : "", cell)));
  const rows = [row("th", ["Model call", "Tokens", "Cost", "Time"]), ...calls.map((call) => row("td", call))];
  return make("div", "scroll calls", make("table", "", ...rows));
}

function trialParts(trial) {
  const speaker = (type, role) => (Object.hasOwn(SPEAKERS, type) ? SPEAKERS[type] : role.replace(/^./, (c) => c.toUpperCase()));
  return [
    ...trial.steps.map(([type, role, text]) => step(Object.hasOwn(SPEAKERS, type) ? type : "", speaker(type, role), text)),
    trial.error && step("problem", "Error", trial.error),
    trial.grades.length && make("h3", "", "Grades"),
    ...trial.grades.map(([name, status, score, reason]) => step("grade", badge(status), make("b", "", `${name} (score ${score})\n`), reason)),
    ...(trial.diff ? diffSteps("Difference", trial.diff, ["Expected", "Actual"]) : []),
    trial.calls.length && callsTable(trial.calls),
    ...Object.entries(trial.captured).map(([stream, text]) => step("", `Captured ${stream}`, text)),
  ];
}

// What was asked and expected. `pictureAt` gives the address of an image, if there is a copy of it.
function taskParts(task, pictureAt) {
  const figure = (file) => {
    const src = pictureAt(file);
    return make("figure", "", src && Object.assign(make("img", ""), { src, alt: file.path }), make("figcaption", "quiet", file.path));
  };
  return [
    ...task.asked.map(([label, text]) => step("", label, text)),
    task.files.length && make("div", "step", make("span", "quiet", "Files"), make("div", "pictures", ...task.files.map(figure))),
  ];
}

function commandView(task) {
  const code = make("code", "", task.command);
  const copy = Object.assign(make("button", "small", "Copy"), { type: "button" });
  copy.addEventListener("click", () => {
    getSelection().selectAllChildren(code);
    navigator.clipboard?.writeText(task.command).then(() => (copy.textContent = "Copied"), () => {});
  });
  return make("p", "command quiet", task.place, task.command && code, task.command && copy);
}
