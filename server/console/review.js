// Reviewing what a guest has changed, comparing attempts, and accepting one.

import { change, get, keepFresh, pathOf } from "./api.js";
import { drawDiff } from "./diff.js";
import {
  badge,
  button,
  confirm,
  counted,
  empty,
  failure,
  fill,
  h,
  link,
  loading,
  toast,
  update,
} from "./dom.js";
import { stateOf } from "./overview.js";
import { live, sandboxOf, sessionsOf, state } from "./state.js";
import { fileTree } from "./tree.js";

/** @param {Change} change */
const isInGit = ({ path }) => /(^|\/)\.git(\/|$)/.test(path);

/** @param {Change} change */
const isFolder = ({ old_mode, new_mode }) =>
  [old_mode, new_mode].every((mode) => !mode || mode.startsWith("4"));

/**
 * What git keeps for itself is left out, unless the host might run it.
 * @param {Review} review
 */
const filesOf = ({ changes }) => changes.filter((it) => it.risk || (!isInGit(it) && !isFolder(it)));

/**
 * A copy's review has all that it has not handed in yet, whatever checkpoints lie between.
 * @param {string} name
 * @param {AbortSignal} signal
 * @returns {Promise<Record<string, string>>}
 */
async function startOfWork(name, signal) {
  if (!sandboxOf(name)?.isolated) return {};
  /** @type {{ checkpoints: Checkpoint[] }} */
  const { checkpoints } = await get(`${pathOf(name)}/checkpoints`, signal);
  const last = checkpoints.findLast((it) => ["after_accept", "after_rollback"].includes(it.cause));
  const start = last?.cause === "after_accept" ? last : checkpoints[0];
  return start ? { since: String(start.number) } : {};
}

/** @param {string} name */
async function accept(name) {
  const path = `${pathOf(name)}/accept`;
  /** @type {{ commits: number, changes: { path: string, status: string }[], warnings: string[], digest: string }} */
  const { commits, changes, warnings, digest } = await change("POST", path, { dry_run: true });
  if (!commits && !changes.length) return toast(`${name} has nothing that the workspace lacks.`);
  const effect = [
    h(
      "p",
      {},
      `This writes ${counted(commits, "commit")} and ${counted(changes.length, "changed file")} into `,
      h("code", {}, sandboxOf(name)?.workspace),
      ". Rolling back undoes it.",
    ),
    h(
      "pre",
      {},
      changes.slice(0, 8).map((it) => `${it.status.padEnd(9)}${it.path}\n`),
      changes.length > 8 && `and ${changes.length - 8} more`,
    ),
    warnings.map((text) => h("div", { class: "note" }, text)),
  ];
  if (!(await confirm({ title: `Accept the work of ${name}?`, action: "Accept" }, effect))) return;
  const { undo, handle } = await change("POST", path, { digest });
  // The checkpoints of a sandbox on a remote are not those of the workspace.
  const way =
    handle === name ? `Rolling back to checkpoint ${undo}` : `\`clawk rollback ${handle} --to ${undo}\``;
  toast(`Accepted.${undo ? ` ${way} undoes it.` : ""}`);
}

/**
 * The forks of one sandbox, beside each other.
 * @param {View} view
 */
function attempts({ name, query, signal }) {
  const place = h("div", { class: "attempts" });
  /** @type {Map<string, string>} */
  const sizes = new Map();
  const family = () =>
    state.overview.sandboxes.filter((it) => it.forked_from === (sandboxOf(name)?.forked_from ?? name));
  /** @param {Sandbox} attempt */
  const card = ({ name: other }) => {
    const isCompared = other === query.get("against");
    const compare = h(
      "a",
      { href: link(name, "review", isCompared ? {} : { against: other }), "data-key": `against ${other}` },
      isCompared ? "Stop comparing" : "Compare",
    );
    return h(
      "div",
      { class: "attempt", "aria-current": other === name && "true" },
      h("a", { class: "title clip", href: link(other, "review"), "data-key": other }, other),
      h("div", { class: "muted" }, sizes.get(other) ?? "…"),
      h("div", { class: "actions" }, sessionsOf(other).slice(-2).map(stateOf), other !== name && compare),
    );
  };
  const draw = () => {
    const all = family().some((it) => it.name !== name) ? family() : [];
    update(
      place,
      all.map((it) => [it.name, sizes.get(it.name), sessionsOf(it.name)]),
      () => all.map(card),
    );
  };
  live(signal, draw);
  keepFresh(
    signal,
    async () => {
      for (const { name: other } of place.hasChildNodes() ? family() : []) {
        const wanted = new URLSearchParams({ ignored: "left_out", ...(await startOfWork(other, signal)) });
        const files = filesOf(await get(`${pathOf(other)}/diff?${wanted}`, signal));
        const risky = files.filter((it) => it.risk).length;
        sizes.set(other, `${counted(files.length, "file")} changed${risky ? `, ${risky} flagged` : ""}`);
      }
      draw();
    },
    draw,
  );
  return place;
}

/** @param {Review} review */
function notesOf({ folded = [], held }) {
  const note = (/** @type {string} */ text, /** @type {unknown} */ isGrave) =>
    h("div", { class: isGrave ? "note warn" : "note" }, text);
  return [
    folded
      .slice(0, 20)
      .map(({ path, files, risky, examples }) =>
        note(
          `${path}/ is ignored by git, and has ${counted(files, "changed file")}.${risky ? ` Your machine may run ${risky} of them, such as ${examples.join(", ")}.` : ""}`,
          risky,
        ),
      ),
    held.length > 0 &&
      note(
        `${counted(held.length, "file")} that your git would run waits for \`clawk held\`, such as ${held[0].path}.`,
        true,
      ),
  ];
}

/** @param {View} view */
export function reviewView(view) {
  const { name, query, signal } = view;
  if (sandboxOf(name)?.no_workspace) return empty("Nothing to review", "This sandbox shares no workspace.");
  const basis = Object.fromEntries([...query].filter(([key]) => ["since", "against"].includes(key)));
  let start = basis;
  /** @param {Record<string, string>} more */
  const ask = (more) => get(`${pathOf(name)}/diff?${new URLSearchParams({ ...start, ...more })}`, signal);
  const summary = h("span", { class: "muted" });
  const notes = h("div", { class: "notes" });
  const file = h("div", { class: "file", tabindex: 0 }, loading());
  const filter = h("input", {
    type: "search",
    placeholder: "Filter files",
    "aria-label": "Filter files",
    oninput: () => list(),
  });
  const flagged = h("input", { type: "checkbox", onchange: () => list() });
  /** @type {Change[]} */
  let files = [];
  let chosen = query.get("path");
  let drawn = "";
  let busy = Promise.resolve();

  /** @param {Change} it */
  async function showFile(it) {
    // Of several that were chosen in a row, only the last is fetched.
    if (it.path !== chosen) return;
    const review = await ask({ path: it.path.replace(/[\\*?[]/g, "\\$&"), patch: "true" });
    if (it.path !== chosen || drawn === it.path + review.patch) return;
    const diff = await drawDiff(it, review);
    if (it.path !== chosen) return;
    drawn = it.path + review.patch;
    const modes =
      it.old_mode &&
      it.new_mode &&
      it.old_mode !== it.new_mode &&
      badge(`mode ${it.old_mode.slice(-3)} → ${it.new_mode.slice(-3)}`);
    const title = h(
      "header",
      {},
      h("h2", {}, it.renamed_from && `${it.renamed_from} → `, it.path),
      badge(it.status, it.status),
      modes,
      it.conflict && badge("you have changed it too", "waiting"),
    );
    fill(
      file,
      title,
      it.risk &&
        h("div", { class: "note warn" }, `Read this before you build or open the project: ${it.risk}`),
      diff,
    );
  }

  const tree = fileTree((it) => {
    if (it.path !== chosen || !drawn) fill(file, loading());
    if (it.path !== chosen) drawn = "";
    chosen = it.path;
    history.replaceState(null, "", link(name, "review", { ...basis, path: it.path }));
    busy = busy.then(() => showFile(it)).catch((error) => fill(file, failure(error)));
  });

  function list() {
    const wanted = files.filter(
      (it) => it.path.toLowerCase().includes(filter.value.toLowerCase()) && (it.risk || !flagged.checked),
    );
    tree.set(wanted, chosen);
    if (wanted.length) return;
    [chosen, drawn] = [null, ""];
    fill(
      file,
      files.length
        ? empty("No file matches")
        : empty("No changes", "What the guest changes in the workspace appears here."),
    );
  }

  keepFresh(
    signal,
    async () => {
      if (!basis.since && !basis.against) start = await startOfWork(name, signal);
      /** @type {Review} */
      const review = await ask({ ignored: "folded" });
      files = filesOf(review);
      const risky = files.filter((it) => it.risk).length;
      const since = basis.against
        ? `differ from ${basis.against}, which is on the left`
        : `changed since checkpoint ${review.since}`;
      summary.textContent = `${counted(files.length, "file")} ${since}${risky ? ` · ${risky} flagged` : ""}`;
      update(notes, [review.folded, review.held], () => notesOf(review));
      list();
      await busy;
    },
    (error) => {
      drawn = "";
      fill(file, failure(error));
    },
  );

  addEventListener(
    "keydown",
    (event) => {
      const isTyping =
        event.target instanceof HTMLInputElement ||
        event.ctrlKey ||
        event.metaKey ||
        document.querySelector("dialog");
      if (!isTyping && ["j", "k"].includes(event.key)) tree.step(event.key === "j" ? 1 : -1);
    },
    { signal },
  );

  const keys = h(
    "span",
    { class: "muted keys" },
    h("kbd", {}, "j"),
    " ",
    h("kbd", {}, "k"),
    " next and previous file",
  );
  const bar = h(
    "div",
    { class: "chips" },
    summary,
    h(
      "div",
      { class: "actions" },
      keys,
      sandboxOf(name)?.isolated && button("Accept", () => accept(name), { class: "primary" }),
    ),
  );
  const side = h(
    "div",
    { class: "files" },
    h("div", { class: "filters" }, filter, h("label", { class: "check" }, flagged, "Flagged")),
    tree.element,
  );
  return h("div", { class: "column" }, attempts(view), bar, notes, h("div", { class: "review" }, side, file));
}
