// Building the page. Text only ever becomes text nodes, so nothing from a guest can be markup.

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes A function is a listener, as in `onclick`.
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Child[]} children
 * @returns {(Node | string)[]}
 */
function nodes(children) {
  return children.flatMap((child) => (Array.isArray(child) ? nodes(child) : child || []));
}

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/**
 * Replaces what is in `parent`, and keeps the focus on the element with the same `data-key`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  shown.delete(parent);
  parent.replaceChildren(...nodes(children));
  const again = focused && parent.querySelector(`[data-key="${CSS.escape(focused)}"]`);
  if (again instanceof HTMLElement) again.focus({ preventScroll: true });
}

/**
 * Fills `parent` only if `data` has changed, so that a live view keeps its selection.
 * @param {Element} parent
 * @param {unknown} data
 * @param {() => Child} draw
 */
export function update(parent, data, draw) {
  const signature = JSON.stringify(data);
  if (shown.get(parent) === signature) return;
  fill(parent, draw());
  shown.set(parent, signature);
}

/**
 * @param {string} title
 * @param {...Child} more
 */
export const empty = (title, ...more) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("div", {}, more));

export const loading = () =>
  h("div", { class: "empty", role: "status" }, h("span", { class: "spinner" }), "Loading…");

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error */
export const failure = (error) => h("div", { class: "note bad", role: "alert" }, messageOf(error));

/**
 * @param {string} text
 * @param {string} [kind]
 */
export const badge = (text, kind = "") => h("span", { class: `badge ${kind}` }, text);

/**
 * @param {string} text
 * @param {string} [kind]
 */
export function toast(text, kind = "") {
  /** @type {HTMLElement} */
  const element = h("div", { class: `toast ${kind}`, onclick: () => element.remove() }, text);
  document.getElementById("toasts")?.append(element);
  setTimeout(() => element.remove(), kind === "bad" ? 15000 : 6000);
}

/**
 * A button that is busy while its `work` runs, and shows a failure.
 * @param {string} label
 * @param {() => unknown} work
 * @param {Attributes} [attributes]
 */
export function button(label, work, attributes = {}) {
  const onclick = async () => {
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    try {
      await work();
    } catch (error) {
      toast(messageOf(error), "bad");
    }
    element.ariaBusy = "false";
  };
  /** @type {HTMLButtonElement} */
  const element = h("button", { type: "button", "data-key": label, ...attributes, onclick }, label);
  return element;
}

/**
 * Asks before an action, and says whether the user has agreed. The safe choice has the focus,
 * unless there is a field to fill in.
 * @param {{ title: string, action: string, kind?: string }} question
 * @param {...Child} body
 * @returns {Promise<boolean>}
 */
export function confirm({ title, action, kind = "primary" }, ...body) {
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    dialog.close("yes");
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const choices = h("div", { class: "actions" }, cancel, h("button", { class: kind }, action));
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h("form", { onsubmit }, h("h2", {}, title), body, choices),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/** @param {number} count */
export function bytes(count) {
  const step = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  const value = count / 1024 ** step;
  return `${value.toFixed(step > 0 && value < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

/**
 * @param {number} count
 * @param {string} thing
 */
export const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;

/** @param {string} time */
export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return h(
    "time",
    { datetime: time, title: date.toString() },
    isToday ? date.toLocaleTimeString() : date.toLocaleString(),
  );
}

/**
 * The address of a sandbox's tab.
 * @param {string} name
 * @param {string} [tab]
 * @param {Record<string, string>} [query]
 */
export function link(name, tab = "terminal", query = {}) {
  const search = new URLSearchParams(query).toString();
  return `#/${encodeURIComponent(name)}/${tab}${search && "?"}${search}`;
}
