// One file's changes, side by side and highlighted.

import { button, counted, empty, fill, h } from "./dom.js";
import { parsePatch } from "./patch.js";

/** More rows at once would stall the page. */
const PAGE = 1000;
const MAX_HIGHLIGHTED = 100_000;
const MAX_LINE = 5000;
const LIBRARY = "/lib/highlight.js";

/** @typedef {string | { scope?: string, children: Token[] }} Token */

/** Without the library, the text is plain. */
const highlighter = () =>
  import(LIBRARY).then(
    (module) => module.default,
    () => null,
  );

/**
 * The nodes of each line. This walks the library's tokens, and never takes its HTML.
 * @param {any} library
 * @param {string} path
 * @param {string[]} lines
 * @returns {Child[]}
 */
function highlight(library, path, lines) {
  const language = path.split(/[./]/).at(-1)?.toLowerCase();
  const code = lines.join("\n");
  if (!library?.getLanguage(language) || code.length > MAX_HIGHLIGHTED) return lines;
  /** @type {Child[][]} */
  const result = [[]];
  /**
   * @param {Token} token
   * @param {string} scope
   */
  const walk = (token, scope) => {
    if (typeof token !== "string")
      return token.children.forEach((child) => walk(child, token.scope?.split(".")[0] ?? scope));
    token.split("\n").forEach((text, index) => {
      if (index > 0) result.push([]);
      result.at(-1)?.push(scope ? h("span", { class: `code-${scope}` }, text) : text);
    });
  };
  walk(library.highlight(code, { language, ignoreIllegals: true })._emitter.rootNode, "");
  // What is reviewed must be the file's own text, whatever the library has made of it.
  return result.length === lines.length ? result : lines;
}

/**
 * @param {any} library
 * @param {string} path
 * @param {Hunk} hunk
 */
function drawHunk(library, path, { title, rows }) {
  const [left, right] = [0, 1].map((side) => {
    const texts = rows.flatMap((row) => row[side]?.text ?? []);
    const clipped = texts.map((text) =>
      text.length > MAX_LINE
        ? `${text.slice(0, MAX_LINE)}… (${text.length - MAX_LINE} more characters)`
        : text,
    );
    return highlight(library, path, clipped).reverse();
  });
  /**
   * @param {Line | null} line
   * @param {Child[]} texts
   * @param {string} side
   */
  const cells = (line, texts, side) => {
    const kind = `${side} ${line?.kind ?? "absent"}`;
    return [
      h("div", { class: `number ${kind}` }, line && String(line.number)),
      h("div", { class: `text ${kind}` }, line && texts.pop()),
    ];
  };
  return [
    title && h("div", { class: "hunk" }, title),
    rows.map((row) => h("div", { class: "line" }, cells(row[0], left, "old"), cells(row[1], right, "new"))),
  ];
}

/**
 * @param {Change} change
 * @param {Review} review The reply for its path alone.
 */
export async function drawDiff({ path, status }, { patch, truncated }) {
  const hunks = parsePatch(patch);
  if (!hunks.length) {
    if (/^Binary files /m.test(patch)) return empty("A binary file");
    return patch
      ? empty("Its text has not changed")
      : empty("This cannot be shown", "It is too large, or no plain file.");
  }
  const library = await highlighter();
  const lines = h("div", { class: `lines ${status}` });
  const more = h("div", { class: "more" });
  const addPage = () => {
    for (let room = PAGE; room > 0 && hunks.length; ) {
      const { title, rows } = hunks[0];
      const taken = rows.splice(0, room);
      lines.append(h("div", {}, drawHunk(library, path, { title, rows: taken })));
      room -= taken.length + 1;
      if (rows.length) hunks[0].title = "";
      else hunks.shift();
    }
    const left = hunks.reduce((sum, hunk) => sum + hunk.rows.length, 0);
    fill(
      more,
      left
        ? button(`Show more (${counted(left, "line")} left)`, addPage, { "data-key": "more" })
        : truncated && "The rest is too large to be shown here. Use `clawk diff`.",
    );
  };
  addPage();
  return h("div", {}, lines, more);
}
