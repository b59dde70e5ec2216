// The tree of changed files. Only the rows in sight exist, so thousands of them cost nothing.

import { h, update } from "./dom.js";

const ROW = 28;

/** @typedef {{ path: string, label: string, depth: number, change?: Change }} Row */

/**
 * @param {Change[]} changes In order of path.
 * @param {Set<string>} closed
 */
function rowsOf(changes, closed) {
  /** @type {Row[]} */
  const rows = [];
  const seen = new Set();
  for (const change of changes) {
    const names = change.path.split("/");
    for (const [depth, label] of names.entries()) {
      const path = names.slice(0, depth + 1).join("/");
      if (depth === names.length - 1) {
        rows.push({ path, label, depth, change });
        break;
      }
      if (!seen.has(path)) rows.push({ path, label, depth });
      seen.add(path);
      if (closed.has(path)) break;
    }
  }
  return rows;
}

/** @param {(change: Change) => void} onChoice */
export function fileTree(onChoice) {
  const closed = new Set();
  const canvas = h("div", { class: "canvas" });
  const element = h(
    "div",
    {
      class: "tree",
      role: "tree",
      tabindex: 0,
      "aria-label": "Changed files",
      onscroll: () => draw(),
      onkeydown: onKey,
    },
    canvas,
  );
  /** @type {Change[]} */
  let changes = [];
  /** @type {Row[]} */
  let rows = [];
  let cursor = "";

  function draw() {
    const first = Math.max(0, Math.floor(element.scrollTop / ROW) - 5);
    const visible = rows.slice(first, first + Math.ceil(innerHeight / ROW) + 10);
    canvas.style.height = `${rows.length * ROW}px`;
    canvas.style.paddingTop = `${first * ROW}px`;
    update(canvas, [visible, cursor, [...closed]], () => visible.map(drawRow));
  }

  /** @param {Row} row */
  function drawRow(row) {
    const { path, label, depth, change } = row;
    const isAtCursor = path === cursor;
    if (isAtCursor) element.setAttribute("aria-activedescendant", "cursor");
    const about = {
      "aria-level": depth + 1,
      "aria-selected": String(isAtCursor),
      "aria-expanded": !change && String(!closed.has(path)),
    };
    return h(
      "div",
      {
        ...about,
        class: "row",
        role: "treeitem",
        id: isAtCursor && "cursor",
        title: path,
        style: `padding-left: ${8 + 14 * Math.min(depth, 10)}px`,
        onclick: () => choose(row, true),
      },
      h(
        "span",
        { class: `mark ${change?.status ?? ""}`, "aria-label": change?.status },
        change ? change.status[0].toUpperCase() : closed.has(path) ? "▸" : "▾",
      ),
      h("span", { class: "clip" }, label),
      change?.risk && h("span", { class: "flag", title: change.risk, "aria-label": change.risk }, "!"),
    );
  }

  /**
   * @param {Row | undefined} row
   * @param {boolean} toggles Whether a folder opens or closes.
   */
  function choose(row, toggles) {
    if (!row) return;
    cursor = row.path;
    const top = rows.indexOf(row) * ROW;
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, top + ROW - element.clientHeight));
    if (row.change) onChoice(row.change);
    else if (toggles && !closed.delete(row.path)) closed.add(row.path);
    rows = rowsOf(changes, closed);
    draw();
  }

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    const at = rows.findIndex((row) => row.path === cursor);
    const target = {
      ArrowDown: at + 1,
      ArrowUp: at - 1,
      Home: 0,
      End: rows.length - 1,
      Enter: at,
      ArrowLeft: at,
      ArrowRight: at,
    }[event.key];
    if (target === undefined) return;
    event.preventDefault();
    choose(
      rows[target],
      event.key === "Enter" || event.key === (closed.has(cursor) ? "ArrowRight" : "ArrowLeft"),
    );
  }

  return {
    element,
    /**
     * Shows `wanted`, and chooses the file at `path`, or else the first.
     * @param {Change[]} wanted
     * @param {string | null | undefined} path
     */
    set(wanted, path) {
      changes = wanted;
      rows = rowsOf(changes, closed);
      const chosen = changes.find((it) => it.path === path) ?? changes[0];
      cursor = rows.some((row) => row.path === cursor && !row.change) ? cursor : (chosen?.path ?? "");
      draw();
      if (chosen) onChoice(chosen);
    },
    /** @param {number} direction To the next file, or with -1 to the one before. */
    step(direction) {
      const at = rows.findIndex((row) => row.path === cursor);
      const isFile = (/** @type {Row} */ row) => row.change;
      choose(direction > 0 ? rows.slice(at + 1).find(isFile) : rows.slice(0, at).findLast(isFile), false);
    },
  };
}
