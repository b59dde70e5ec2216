// What the server last said of all sandboxes, and the last minute of their usage.

/** @typedef {{ cpu: number[], memory: number[], traffic: number[] }} Series */

export const SAMPLES = 60;

export const state = {
  /** @type {Overview} */
  overview: { sandboxes: [], sessions: [], usage: {} },
  /** @type {Map<string, Series>} */
  series: new Map(),
  time: 0,
};

const changes = new EventTarget();

/** @param {Overview} overview */
export function setOverview(overview) {
  const now = performance.now() / 1000;
  const seconds = now - state.time;
  const series = new Map();
  for (const [name, usage] of Object.entries(overview.usage)) {
    const own = state.series.get(name) ?? { cpu: [], memory: [], traffic: [] };
    const before = state.series.has(name) ? state.overview.usage[name] : usage;
    own.cpu.push(Math.max(0, usage.cpu_seconds - before.cpu_seconds) / seconds);
    own.traffic.push(Math.max(0, usage.traffic_bytes - before.traffic_bytes) / seconds);
    own.memory.push(usage.memory_bytes);
    for (const samples of Object.values(own)) samples.splice(0, samples.length - SAMPLES);
    series.set(name, own);
  }
  Object.assign(state, { overview, series, time: now });
  changes.dispatchEvent(new Event("change"));
}

/**
 * Calls `draw` now, and after each new overview.
 * @param {AbortSignal | undefined} signal
 * @param {() => void} draw
 */
export function live(signal, draw) {
  changes.addEventListener("change", draw, { signal });
  draw();
}

/** @param {string} name */
export const sandboxOf = (name) => state.overview.sandboxes.find((it) => it.name === name);

/** @param {string} name */
export const sessionsOf = (name) => state.overview.sessions.filter((it) => it.sandbox === name);

const RANKS = ["waiting", "working", "running", "paused", "asleep", "stopped", "unknown"];

/**
 * One word for what a sandbox does.
 * @param {Sandbox} sandbox
 */
export function statusOf({ name, vm_state, stop_reason }) {
  const states = sessionsOf(name).map((it) => it.state);
  if (states.includes("waiting")) return "waiting";
  if (vm_state === "running" && states.includes("working")) return "working";
  return ["snapshot", "idle", "low_memory"].includes(stop_reason ?? "") ? "asleep" : vm_state;
}

/** Those that wait for the user come first. */
export function sorted() {
  /** @param {Sandbox} sandbox */
  const rank = (sandbox) => RANKS.indexOf(statusOf(sandbox));
  return state.overview.sandboxes.toSorted((a, b) => rank(a) - rank(b));
}

/** @param {Session} session */
export const titleOf = ({ label, runner, command }) => label ?? runner ?? command;

/** @param {Sandbox} sandbox */
export function placeOf({ no_workspace, workspace, forked_from, isolated, remote }) {
  const where = remote ? `On ${remote} · ` : "";
  if (no_workspace) return `${where}No workspace`;
  if (forked_from) return `${where}Fork of ${forked_from}`;
  return isolated ? `${where}Copy of ${workspace}` : workspace;
}
