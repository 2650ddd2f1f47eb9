
// The viewer's source for the task list, which asks the server, and what keeps a page in step with a run in progress.

const RUN = location.pathname.split("/").slice(0, 3).join("/");
const POLL_MILLISECONDS = 1000;

function showTrouble(error) {
  const text = error instanceof TypeError ? "The viewer does not answer. Start `agent-eval view` again, and reload." : error.message;
  Object.assign(byId("trouble"), { hidden: false, textContent: text });
}

async function ask(address, options) {
  const response = await fetch(address, options);
  if (!response.ok) throw new Error(await response.text());
  byId("trouble").hidden = true;
  return response;
}

async function askRun(path, query = {}) {
  const all = { ...Object.fromEntries(new URLSearchParams(location.search)), ...query };
  return (await ask(`${RUN}/${path}?${new URLSearchParams(all)}`)).json();
}

const server = {
  details: async (row) => (row.details = await askRun(`tasks/${row.position}`)),
  reasons: (rows) => askRun("reasons", { positions: rows.map((row) => row.position) }),
  search: async (words) => new Set(await askRun("found", { q: words.join(" ") })),
  inCell: async ({ grader = "", expected, got }) => new Set(await askRun("found", { grader, expected, got })),
  searchDelay: 150,
  pictureAt: (file) => file.is_kept && `/pictures/${file.sha256}`,
  trialTools(row, { number }) {
    const mark = row.details.marks[number];
    const address = `${RUN}/review${addressOf({ task: row.id, trial: number })}`;
    return row.details.markable.includes(number) ? [linkTo(address, "chip strong", mark ? `marked ${mark.right ? "right" : "wrong"}` : "review")] : [];
  },
};

async function follow(list) {
  let shown;
  while (document.body.dataset.running) {
    const began = performance.now();
    const page = new DOMParser().parseFromString(await (await ask(location.pathname + location.search)).text(), "text/html");
    const parts = [...page.querySelectorAll("[data-live]")];
    // A run that has ended may have more to show, such as a confusion matrix.
    if (!page.body.dataset.running || !parts.every((part) => byId(part.id))) return location.reload();
    if (shown !== page.body.innerHTML) {
      shown = page.body.innerHTML;
      for (const part of parts) byId(part.id).replaceWith(part);
      await list?.load({ keepLength: true });
      showNewestRuns();
    }
    // A large run takes longer to fetch, and is fetched less often.
    await new Promise((resolve) => setTimeout(resolve, Math.max(POLL_MILLISECONDS, 3 * (performance.now() - began))));
  }
}

function showNewestRuns() {
  for (const table of document.querySelectorAll("[data-end]")) table.scrollLeft = table.scrollWidth;
}

addEventListener("unhandledrejection", (event) => showTrouble(event.reason));
if (byId("review")) new Reviewer(server);
showNewestRuns();
follow(byId("tasks") && new TaskList(server));
