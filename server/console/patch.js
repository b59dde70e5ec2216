// From the patch of one file to rows that stand side by side.

/**
 * The hunks of the file that `patch` starts with.
 * @param {string} patch
 * @returns {Hunk[]}
 */
export function parsePatch(patch) {
  /** @type {Hunk[]} */
  const hunks = [];
  let oldNumber = 0;
  let newNumber = 0;
  // The first row that has a deleted line and nothing beside it yet.
  let open = 0;
  let header = "";
  for (const line of patch.split("\n")) {
    const range = line.match(/^@@ -(\d+)\S* \+(\d+)\S* @@/);
    const rows = hunks.at(-1)?.rows;
    const text = line.slice(1);
    if (line.startsWith("diff --git ")) {
      // A file that has become a link has two parts with one header.
      if (header && header !== line) break;
      header = line;
      hunks.push({ title: "", rows: [] });
    } else if (range) {
      [oldNumber, newNumber, open] = [Number(range[1]), Number(range[2]), 0];
      hunks.push({ title: line, rows: [] });
    } else if (!rows || !hunks.at(-1)?.title) {
      continue;
    } else if (line[0] === "-") {
      rows.push([{ number: oldNumber++, text, kind: "deleted" }, null]);
    } else if (line[0] === "+") {
      if (open === rows.length) rows.push([null, null]);
      rows[open++][1] = { number: newNumber++, text, kind: "added" };
    } else if (line[0] === " ") {
      open = rows.push([
        { number: oldNumber++, text, kind: "same" },
        { number: newNumber++, text, kind: "same" },
      ]);
    }
  }
  return hunks.filter((hunk) => hunk.title);
}
