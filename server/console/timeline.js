// Checkpoints and events, newest first, with a way back to each checkpoint.

import { ApiError, change, get, keepFresh, pathOf } from "./api.js";
import { button, clock, confirm, empty, failure, fill, h, link, loading, toast, update } from "./dom.js";
import { sandboxOf } from "./state.js";

const MAX_SHOWN = 300;

/** @type {Record<string, string>} */
const CAUSES = {
  creation: "the sandbox was created",
  agent: "an agent started",
  fork: "it was forked",
  request: "on request",
  before_rollback: "before a rollback",
  after_rollback: "after a rollback",
  before_accept: "before an accept",
  after_accept: "after an accept",
};

/**
 * Connections have a tab of their own.
 * @type {Record<string, (event: SandboxEvent) => string>}
 */
const TEXTS = {
  started: (it) => `Started (${it.start})`,
  stopped: (it) => `Stopped (${it.reason.replace("_", " ")})`,
  command: (it) => `Ran ${it.program}`,
  exited: (it) => `${it.program} ended with status ${it.status}`,
  waiting: (it) => `${it.program} waits for you`,
  denied: (it) => `Refused ${it.request ? `${it.request} to ` : ""}${it.host}:${it.port}: ${it.reason}`,
  approved: (it) => `You let out ${it.request} to ${it.host}`,
  rule: (it) => `Rule: ${it.change} ${it.rule}`,
  strict: (it) => `Strict is ${it.on ? "on" : "off"}`,
  secret: (it) => `Sent the secret ${it.name} to ${it.host}`,
  signature: (it) => it.summary,
  push: (it) => `Pushed ${it.refs.join(", ")} to ${it.host}${it.repository}`,
};

/**
 * @param {string} name
 * @param {number} [at] A checkpoint.
 */
export async function fork(name, at) {
  let count = 1;
  while (sandboxOf(`${name}-${count}`)) count++;
  const field = h("input", { value: `${name}-${count}`, required: true });
  const what = at
    ? `its disk and its workspace as they were at checkpoint ${at}`
    : "its processes, its disk and its workspace";
  const effect = h(
    "p",
    {},
    `The fork gets a copy of ${what}. Your own files do not change until you accept its work.`,
  );
  if (!(await confirm({ title: `Fork ${name}`, action: "Fork" }, effect, h("label", {}, "Name", field))))
    return;
  const made = await change("POST", `${pathOf(name)}/fork`, { name: field.value.trim(), at: at?.toString() });
  location.hash = link(made.name, "timeline");
}

/**
 * @param {string} name
 * @param {number} number
 */
async function rollBack(name, number) {
  const sandbox = sandboxOf(name);
  const files = sandbox?.isolated
    ? "in its copy of the workspace, and all that you have accepted since"
    : `in ${sandbox?.workspace}`;
  const effect = [
    h(
      "p",
      {},
      `This shuts ${name} down, which ends its agents. It then takes back all that the guest has changed since, on its disk`,
      !sandbox?.no_workspace && ` and ${files}`,
      ".",
    ),
    h("p", {}, "A checkpoint is taken first, so you can undo the rollback."),
  ];
  if (
    !(await confirm(
      { title: `Roll back to checkpoint ${number}?`, action: "Roll back", kind: "danger" },
      effect,
    ))
  )
    return;
  /** @param {string} on_conflict */
  const attempt = (on_conflict) =>
    change("POST", `${pathOf(name)}/rollback`, { to: number, on_conflict }, /^a rollback ends/);
  const reply = await attempt("stop").catch(async (error) => {
    if (!(error instanceof ApiError) || error.code !== "conflict") throw error;
    const question = {
      title: "You have edited some of these files",
      action: "Keep mine, and roll back the rest",
      kind: "danger",
    };
    return (await confirm(question, h("pre", {}, error.reason))) && attempt("keep_mine");
  });
  if (reply) toast(`Rolled back to checkpoint ${number}. Checkpoint ${reply.undo} undoes that.`);
}

/** @param {View} view */
export function timelineView({ name, signal }) {
  const path = pathOf(name);
  const list = h("ol", { class: "timeline" }, loading());

  /** @param {Checkpoint} checkpoint */
  const drawCheckpoint = ({ number, tag, cause, taken }) =>
    h(
      "li",
      { class: "checkpoint", "aria-label": `Checkpoint ${number}` },
      clock(taken),
      h(
        "div",
        { class: "what" },
        h("strong", {}, `Checkpoint ${number}`),
        " ",
        tag ? h("code", {}, tag) : h("span", { class: "muted" }, CAUSES[cause]),
      ),
      h(
        "div",
        { class: "actions" },
        h(
          "a",
          { href: link(name, "review", { since: String(number) }), "data-key": `since ${number}` },
          "Changes since",
        ),
        button("Fork here", () => fork(name, number), { class: "small", "data-key": `fork ${number}` }),
        button("Roll back", () => rollBack(name, number).then(refresh), {
          class: "small",
          "data-key": `back ${number}`,
        }),
      ),
    );

  const refresh = keepFresh(
    signal,
    async () => {
      /** @type {[{ checkpoints: Checkpoint[] }, { events: SandboxEvent[] }]} */
      const [{ checkpoints }, { events }] = await Promise.all([
        get(`${path}/checkpoints`, signal),
        get(`${path}/events?limit=5000`, signal),
      ]);
      const told = events.filter((it) => Object.hasOwn(TEXTS, it.event)).slice(-MAX_SHOWN);
      update(list, [checkpoints, told], () => {
        // An event has the time more exactly.
        const timeOf = (/** @type {Checkpoint} */ it) =>
          events.find((event) => event.event === "checkpoint" && event.number === it.number)?.time ??
          it.taken;
        const rows = [
          ...checkpoints.map((it) => ({ time: timeOf(it), row: drawCheckpoint(it) })),
          ...told.map((it) => ({
            time: it.time,
            row: h(
              "li",
              { class: it.event },
              clock(it.time),
              h("div", { class: "what" }, TEXTS[it.event](it)),
            ),
          })),
        ];
        const newestFirst = rows.sort((a, b) => Date.parse(a.time) - Date.parse(b.time)).reverse();
        return rows.length ? newestFirst.map((it) => it.row) : empty("Nothing has happened yet");
      });
    },
    (error) => fill(list, failure(error)),
  );

  const take = async () => {
    const tag = h("input", { placeholder: "Optional, such as tests-pass" });
    if (
      !(await confirm({ title: "Take a checkpoint", action: "Take checkpoint" }, h("label", {}, "Tag", tag)))
    )
      return;
    await change("POST", `${path}/checkpoints`, { tag: tag.value.trim() || null });
    await refresh();
  };
  const bar = h(
    "div",
    { class: "chips" },
    h("span", { class: "muted" }, "Newest first"),
    h("div", { class: "actions" }, button("New checkpoint", take)),
  );
  return h("div", { class: "column" }, bar, h("div", { class: "page" }, list));
}
