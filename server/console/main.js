// Signing in, staying connected, and showing the view that the address names.

import { ApiError, change, follow, setToken, sleep, token } from "./api.js";
import { empty, failure, fill, h, link, loading, update } from "./dom.js";
import { overviewView } from "./overview.js";
import { sandboxView } from "./sandbox.js";
import { live, setOverview, sorted, state, statusOf } from "./state.js";

const side = /** @type {HTMLElement} */ (document.getElementById("side"));
const main = /** @type {HTMLElement} */ (document.getElementById("main"));
const offline = h(
  "div",
  { class: "note bad offline", role: "alert", hidden: true },
  "The server does not answer, so this page is out of date. If it has ended, run `clawk ui` again.",
);
let current = new AbortController();

function address() {
  const url = new URL(location.hash.slice(1).replace(/^\/*/, "/"), location.origin);
  const [, name = "", tab = ""] = url.pathname.split("/");
  return { name: decodeURIComponent(name), tab, query: url.searchParams };
}

function drawSide() {
  const rows = sorted().map((it) => [it.name, statusOf(it)]);
  const { name: open, tab } = address();
  const waiting = rows.filter(([, status]) => status === "waiting").length;
  document.title = `${waiting ? `(${waiting}) ` : ""}${open ? `${open} · ` : ""}clawk`;
  update(side, [rows, open, tab], () => [
    h("a", { class: "brand", href: "#/", "data-key": "#" }, h("img", { src: "/icon.svg", alt: "" }), "clawk"),
    h("a", { class: "item", href: "#/", "aria-current": !open && "page", "data-key": "#/" }, "Overview"),
    h("div", { class: "heading" }, "Sandboxes"),
    rows.map(([name, status]) =>
      h(
        "a",
        {
          class: "item",
          href: link(name, tab || undefined),
          "aria-current": name === open && "page",
          "data-key": name,
        },
        h("span", { class: `dot ${status}`, role: "img", "aria-label": status }),
        h("span", { class: "clip" }, name),
      ),
    ),
  ]);
}

function show() {
  if (location.hash.startsWith("#code=")) return location.reload();
  if (!state.time) return;
  current.abort();
  current = new AbortController();
  const { name, tab, query } = address();
  const { signal } = current;
  fill(main, name ? sandboxView({ name, query, signal }, tab) : overviewView(signal));
  drawSide();
}

/** @param {unknown} [error] */
function askForToken(error) {
  current.abort();
  const field = h("input", {
    type: "password",
    "aria-label": "Token",
    placeholder: "Token",
    required: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(field.value.trim());
    location.reload();
  };
  const form = h("form", { class: "actions", onsubmit }, field, h("button", { class: "primary" }, "Sign in"));
  const advice = h(
    "p",
    {},
    "Run ",
    h("code", {}, "clawk ui"),
    ", or paste the token that ",
    h("code", {}, "clawk serve"),
    " has printed.",
  );
  fill(main, empty("Sign in to the console", advice, form, error !== undefined && failure(error)));
}

/** @param {{ type: string } & Overview} message */
function take(message) {
  if (message.type !== "overview") return;
  const isFirst = !state.time;
  offline.hidden = true;
  setOverview(message);
  if (isFirst) show();
}

async function start() {
  document.body.append(offline);
  fill(main, loading());
  const code = location.hash.match(/^#code=(.*)/)?.[1];
  if (code) {
    history.replaceState(null, "", "#/");
    await change("POST", "/sign-in", { code }).then(
      (reply) => setToken(reply.token),
      (error) => token() || Promise.reject(error),
    );
  }
  live(undefined, drawSide);
  if (!token()) return askForToken();
  for (;;) {
    await follow("/v1/events", take).catch((error) => {
      if (error instanceof ApiError && error.code === "unauthorized")
        throw new Error("The server does not know this tab's token.");
    });
    offline.hidden = false;
    await sleep(2000);
  }
}

addEventListener("hashchange", show);
start().catch(askForToken);
