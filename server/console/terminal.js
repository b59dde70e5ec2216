// A real terminal on any session.

import { change, get, openStream, pathOf, sleep } from "./api.js";
import { button, confirm, empty, failure, fill, h, link, loading, toast, update } from "./dom.js";
import { stateOf } from "./overview.js";
import { live, sessionsOf, titleOf } from "./state.js";

const RUNNERS = ["claude", "codex", "opencode", "pi", "gemini", "copilot"];
const THEME = {
  background: "#0e0f13",
  foreground: "#e4e4e9",
  cursor: "#a5a5f5",
  selectionBackground: "#3b3b66",
};

/** @type {Promise<unknown> | undefined} */
let styles;

async function libraries() {
  styles ??= new Promise((onload) =>
    document.head.append(h("link", { rel: "stylesheet", href: "/lib/xterm.css", onload, onerror: onload })),
  );
  const modules = Promise.all(["/lib/xterm.js", "/lib/fit.js"].map((path) => import(path)));
  await styles;
  return modules.catch(() => {
    throw new Error(
      "The terminal's library could not be downloaded. `clawk ui --fetch` says why; then reload this page.",
    );
  });
}

/**
 * @param {View} view
 * @param {string} session
 * @param {HTMLElement} pane
 */
async function attach({ name, signal }, session, pane) {
  const [{ Terminal }, { FitAddon }] = await libraries();
  if (signal.aborted) return;
  const screen = h("div", { class: "screen" });
  const ending = h(
    "div",
    { class: "ending", role: "status" },
    "Press Ctrl-\\ to move the focus out of the terminal.",
  );
  fill(pane, screen, ending);
  // A guest's links stay text.
  const options = {
    theme: THEME,
    fontSize: 13,
    fontFamily: "ui-monospace, Menlo, Consolas, monospace",
    scrollback: 10000,
    linkHandler: { activate() {} },
  };
  const terminal = new Terminal(options);
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(screen);
  fit.fit();
  terminal.focus();
  terminal.attachCustomKeyEventHandler((/** @type {KeyboardEvent} */ event) => {
    if (!event.ctrlKey || event.key !== "\\") return true;
    /** @type {HTMLElement | null} */ (document.querySelector(".tabs [aria-current]"))?.focus();
    return false;
  });

  const socket = openStream(name);
  const size = () => ({ rows: terminal.rows, columns: terminal.cols });
  /** @param {string | Uint8Array<ArrayBuffer>} message */
  const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(message);
  let farewell = "The connection is lost. The session may still run.";
  socket.onopen = () => send(JSON.stringify({ session, terminal: size() }));
  socket.onmessage = ({ data }) => {
    if (data instanceof ArrayBuffer) return terminal.write(new Uint8Array(data, 1));
    const message = JSON.parse(data);
    for (const notice of message.notices ?? []) toast(notice);
    if (message.type === "exit") farewell = `It has ended with status ${message.exit_code}.`;
    if (message.type === "detached")
      farewell = "It was attached elsewhere, or its sandbox has gone to sleep.";
    if (message.type === "error") farewell = message.error.message;
  };
  socket.onclose = () =>
    fill(
      ending,
      farewell,
      !farewell.startsWith("It has ended") && button("Attach again", redraw, { class: "small" }),
    );
  terminal.onData((/** @type {string} */ keys) => send(new TextEncoder().encode(keys)));
  terminal.onBinary((/** @type {string} */ keys) => send(Uint8Array.from(keys, (key) => key.charCodeAt(0))));
  terminal.onResize(() => send(JSON.stringify({ type: "resize", ...size() })));
  const sizes = new ResizeObserver(() => fit.fit());
  sizes.observe(screen);
  signal.addEventListener("abort", () => {
    socket.close();
    sizes.disconnect();
    terminal.dispose();
  });
}

const redraw = () => dispatchEvent(new HashChangeEvent("hashchange"));

/**
 * @param {string} name
 * @param {object} wanted
 */
async function start(name, wanted) {
  const { id } = await change("POST", `${pathOf(name)}/sessions`, wanted);
  // The overview lists it within a second.
  for (let tries = 0; tries < 30 && !sessionsOf(name).some((it) => it.id === id); tries++) await sleep(100);
  location.hash = link(name, "terminal", { session: id });
}

/** @param {string} name */
async function startAgent(name) {
  const runner = h("input", { list: "runners", value: RUNNERS[0], required: true });
  const choices = h(
    "datalist",
    { id: "runners" },
    RUNNERS.map((value) => h("option", { value })),
  );
  if (
    await confirm(
      { title: `Start an agent in ${name}`, action: "Start" },
      h("label", {}, "Agent", runner),
      choices,
    )
  ) {
    await start(name, { runner: runner.value.trim() });
  }
}

/** @param {Session} session */
async function kill(session) {
  const effect = h(
    "p",
    {},
    `${titleOf(session)} and all the processes that it has started end. Its files stay.`,
  );
  if (
    session.state !== "exited" &&
    !(await confirm({ title: "End this session?", action: "End session", kind: "danger" }, effect))
  )
    return;
  await change("DELETE", `${pathOf(session.sandbox)}/sessions/${session.id}`);
}

/**
 * Attaching takes a session from any other terminal and wakes its sandbox, so merely opening the
 * tab does not.
 * @param {View} view
 * @param {Session} session
 */
const isToAttach = ({ query }, { id, state, attached, asleep }) =>
  state !== "exited" && (query.get("session") === id || (!attached && !asleep));

/**
 * @param {View} view
 * @param {Session} session
 * @param {HTMLElement} pane
 */
async function peek(view, session, pane) {
  const why = session.asleep
    ? "Its sandbox is asleep."
    : session.attached
      ? "Another terminal is attached to it."
      : "It has ended.";
  const text = session.asleep
    ? ""
    : (await get(`${pathOf(view.name)}/sessions/${session.id}`, view.signal)).text;
  const here =
    session.state !== "exited" &&
    h("a", { href: link(view.name, "terminal", { session: session.id }) }, "Attach here");
  fill(pane, h("pre", { class: "screen", tabindex: 0 }, text), h("div", { class: "ending" }, why, here));
}

/** @param {View} view */
export function terminalView(view) {
  const { name, query, signal } = view;
  const bar = h("div", { class: "chips" });
  const pane = h("div", { class: "pane" });
  /** @type {Session | undefined} */
  let open;
  // It stays undefined once a terminal is attached, which keeps itself up to date.
  /** @type {string | undefined} */
  let shown = "";
  live(signal, () => {
    const all = sessionsOf(name);
    const inState = (/** @type {string} */ state) => all.findLast((it) => it.state === state);
    const wanted = all.find((it) => it.id === (open?.id ?? query.get("session")));
    const now =
      wanted ?? (shown === undefined ? undefined : (inState("waiting") ?? inState("working") ?? all.at(-1)));
    if (shown !== undefined && shown !== JSON.stringify(now ?? null)) {
      const attaches = now && !shown.startsWith("{") && isToAttach(view, now);
      [open, shown] = [now, attaches ? undefined : JSON.stringify(now ?? null)];
      fill(
        pane,
        now
          ? loading()
          : empty(
              "No sessions",
              "Start a shell or an agent here, or with ",
              h("code", {}, "clawk run -d"),
              ".",
            ),
      );
      if (now)
        (attaches ? attach(view, now.id, pane) : peek(view, now, pane)).catch((error) =>
          fill(pane, failure(error)),
        );
    }
    update(bar, [all, open?.id], () => [
      all.map((it) =>
        h(
          "a",
          {
            class: "chip",
            href: link(name, "terminal", { session: it.id }),
            "aria-current": it === now && "true",
            "data-key": it.id,
          },
          h("span", { class: "clip" }, titleOf(it)),
          stateOf(it),
        ),
      ),
      h(
        "div",
        { class: "actions" },
        now && button(now.state === "exited" ? "Remove" : "End session", () => kill(now)),
        button("New agent", () => startAgent(name)),
        button("New shell", () => start(name, {})),
      ),
    ]);
  });
  return h("div", { class: "column" }, bar, pane);
}
