// All sandboxes and their agents, with those that wait first.

import { change } from "./api.js";
import { badge, button, bytes, confirm, counted, empty, fill, h, link, update } from "./dom.js";
import { SAMPLES, live, placeOf, sessionsOf, sorted, state, statusOf, titleOf } from "./state.js";

/**
 * @param {string} label
 * @param {number[]} samples
 * @param {number} top The least value at the top of the chart.
 * @param {(value: number) => string} format
 */
function chart(label, samples, top, format) {
  const most = Math.max(top, ...samples);
  const start = SAMPLES - samples.length;
  const points = samples.map((value, index) => `${start + index},${(23 - (22 * value) / most).toFixed(1)}`);
  const [svg, area, line] = ["svg", "polygon", "polyline"].map((tag) =>
    document.createElementNS("http://www.w3.org/2000/svg", tag),
  );
  svg.setAttribute("viewBox", `0 0 ${SAMPLES - 1} 24`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.ariaHidden = "true";
  line.setAttribute("points", points.join(" "));
  area.setAttribute("points", `${start},24 ${points.join(" ")} ${SAMPLES - 1},24`);
  svg.append(area, line);
  return h(
    "div",
    { class: "chart" },
    h("div", {}, h("span", {}, label), h("b", {}, format(samples.at(-1) ?? 0))),
    svg,
  );
}

/** @param {Sandbox} sandbox */
function charts({ name, cpus, memory_bytes }) {
  const series = state.series.get(name);
  return (
    series && [
      chart("CPU", series.cpu, cpus, (load) => `${Math.round((100 * Math.min(load, cpus)) / cpus)}%`),
      chart("Memory", series.memory, memory_bytes / 4, bytes),
      chart("Traffic", series.traffic, 10240, (rate) => `${bytes(rate)}/s`),
    ]
  );
}

/** The status of a session that was told to end. */
const HUNG_UP = 129;

/** @param {Session} session */
export function stateOf({ state, exit_code }) {
  if (state === "exited" && exit_code === HUNG_UP) return badge("ended", "");
  if (state === "exited") return badge(`exited ${exit_code ?? ""}`, exit_code ? "bad" : "");
  return badge(state === "waiting" ? "waits for you" : state, state);
}

/** @param {Sandbox} sandbox */
function card(sandbox) {
  const { name } = sandbox;
  const status = statusOf(sandbox);
  const sessions = sessionsOf(name).toSorted(
    (a, b) => Number(b.state === "waiting") - Number(a.state === "waiting"),
  );
  /** @param {Session} session */
  const row = (session) =>
    h(
      "a",
      { class: "session", href: link(name, "terminal", { session: session.id }), "data-key": session.id },
      h("span", { class: "clip" }, titleOf(session)),
      stateOf(session),
    );
  return h(
    "section",
    { class: `card ${status}`, "aria-label": name },
    h(
      "header",
      {},
      h("a", { class: "title clip", href: link(name), "data-key": name }, name),
      badge(status, status),
    ),
    h("div", { class: "muted clip", title: placeOf(sandbox) }, placeOf(sandbox)),
    h(
      "div",
      { class: "sessions" },
      sessions.length ? sessions.slice(0, 5).map(row) : h("span", { class: "muted" }, "No sessions"),
    ),
    h("div", { class: "charts", "data-name": name }),
    h(
      "footer",
      {},
      ["Review", "Timeline", "Network"].map((tab) =>
        h("a", { href: link(name, tab.toLowerCase()), "data-key": name + tab }, tab),
      ),
    ),
  );
}

async function create() {
  const name = h("input", { required: true });
  const workspace = h("input", { placeholder: "Leave empty to share no folder" });
  const [isolated, strict] = [0, 1].map(() => h("input", { type: "checkbox" }));
  const form = [
    h("label", {}, "Name", name),
    h("label", {}, "Folder on this machine", workspace),
    h("label", { class: "check" }, isolated, "Work on a copy, until I accept"),
    h("label", { class: "check" }, strict, "Strict: publish nowhere but to the repository's own remotes"),
  ];
  if (!(await confirm({ title: "New sandbox", action: "Create" }, form))) return;
  const wanted = {
    name: name.value.trim(),
    workspace: workspace.value.trim() || null,
    isolated: isolated.checked,
    strict: strict.checked,
  };
  location.hash = link((await change("POST", "/v1/sandboxes", wanted)).name);
}

/** @param {AbortSignal} signal */
export function overviewView(signal) {
  const summary = h("span", { class: "muted" });
  const cards = h("div", { class: "cards" });
  live(signal, () => {
    const all = sorted();
    const waiting = state.overview.sessions.filter((it) => it.state === "waiting").length;
    const running = all.filter((it) => it.vm_state === "running").length;
    summary.textContent = `${running} of ${all.length} running${waiting ? ` · ${counted(waiting, "agent")} waiting` : ""}`;
    const none = () =>
      empty("No sandboxes yet", "Run ", h("code", {}, "clawk"), " in a repository, and it appears here.");
    const data = all.map((it) => [it.name, statusOf(it), placeOf(it), sessionsOf(it.name)]);
    update(cards, data, () => (all.length ? all.map(card) : none()));
    cards.querySelectorAll(".charts").forEach((place, index) => fill(place, charts(all[index])));
  });
  const header = h(
    "header",
    { class: "top" },
    h("h1", {}, "Overview"),
    summary,
    h("div", { class: "actions" }, button("New sandbox", create)),
  );
  return [header, h("div", { class: "page" }, cards)];
}
