// One sandbox: its state, its actions, its ports and its tabs.

import { change, get, keepFresh, pathOf } from "./api.js";
import { badge, button, confirm, empty, fill, h, link, toast, update } from "./dom.js";
import { networkView } from "./network.js";
import { reviewView } from "./review.js";
import { live, placeOf, sandboxOf, statusOf } from "./state.js";
import { terminalView } from "./terminal.js";
import { fork, timelineView } from "./timeline.js";

/** @type {[string, (view: View) => Child][]} */
const TABS = [
  ["Terminal", terminalView],
  ["Review", reviewView],
  ["Timeline", timelineView],
  ["Network", networkView],
];

/** @param {Sandbox} sandbox */
function actions({ name, vm_state, isolated, no_workspace }) {
  const path = pathOf(name);
  const stop = async () => {
    const effect = h("p", {}, "Its agents and all its other processes end. Its disk and your files stay.");
    if (await confirm({ title: `Shut ${name} down?`, action: "Shut down", kind: "danger" }, effect))
      await change("POST", `${path}/down`);
  };
  const destroy = async () => {
    const files = isolated
      ? `Work that you have not accepted is kept for 7 days, for \`clawk accept ${name}\`.`
      : "Your workspace stays as it is now.";
    const effect = h(
      "p",
      {},
      "Its processes end, and its disk is deleted for good. ",
      !no_workspace && files,
    );
    if (!(await confirm({ title: `Destroy ${name}?`, action: "Destroy", kind: "danger" }, effect))) return;
    for (const warning of (await change("DELETE", path)).warnings) toast(warning);
    location.hash = "#/";
  };
  return [
    vm_state === "running"
      ? button("Pause", () => change("POST", `${path}/pause`), { "data-key": "power" })
      : button(vm_state === "paused" ? "Resume" : "Start", () => change("POST", `${path}/up`), {
          "data-key": "power",
        }),
    button("Fork", () => fork(name)),
    vm_state !== "stopped" && button("Shut down", stop),
    button("Destroy", destroy, { class: "quiet-danger" }),
  ];
}

/** @param {View} view */
function ports({ name, signal }) {
  const place = h("div", { class: "ports" });
  const refresh = keepFresh(
    signal,
    async () => {
      /** @type {Sandbox} */
      const { listening = [] } =
        sandboxOf(name)?.vm_state === "running" ? await get(pathOf(name), signal) : {};
      /** @param {number} port */
      const forward = (port) =>
        change("POST", `${pathOf(name)}/forwards`, { guest_port: port }).then(refresh);
      update(place, listening, () =>
        listening.slice(0, 12).map(({ port, host_port }) =>
          host_port
            ? h(
                "a",
                {
                  href: `http://localhost:${Number(host_port)}/`,
                  target: "_blank",
                  rel: "noopener noreferrer",
                  "data-key": port,
                },
                `Port ${port} ↗`,
              )
            : button(`Forward port ${port}`, () => forward(port), { class: "small", "data-key": port }),
        ),
      );
    },
    () => fill(place),
  );
  return place;
}

/**
 * @param {View} view
 * @param {string} tab
 */
export function sandboxView(view, tab) {
  const { name, signal } = view;
  const open = TABS.find(([title]) => title.toLowerCase() === tab) ?? TABS[0];
  const header = h("header", { class: "top" });
  const body = h("div", { class: "body" });
  const links = TABS.map((it) =>
    h(
      "a",
      { href: link(name, it[0].toLowerCase()), "aria-current": it === open && "page", "data-key": it[0] },
      it[0],
    ),
  );
  live(signal, () => {
    const sandbox = sandboxOf(name);
    const status = sandbox ? statusOf(sandbox) : "";
    update(header, [status, sandbox?.vm_state, sandbox?.strict], () => [
      h("a", { class: "back", href: "#/", "aria-label": "Overview" }, "←"),
      h("h1", { class: "clip" }, name),
      sandbox && [
        badge(status, status),
        sandbox.strict && badge("strict"),
        h("span", { class: "muted clip place" }, placeOf(sandbox)),
        h("div", { class: "actions" }, actions(sandbox)),
      ],
    ]);
    update(body, Boolean(sandbox), () =>
      sandbox ? open[1](view) : empty("There is no such sandbox", "It may have been destroyed."),
    );
  });
  return [header, h("nav", { class: "tabs", "aria-label": "Views" }, links, ports(view)), body];
}
