// What a guest has reached and was refused, its rules, and the connections that wait for an answer.

import { change, follow, get, keepFresh, pathOf } from "./api.js";
import { badge, button, bytes, clock, failure, fill, h, loading, messageOf, toast, update } from "./dom.js";

const MAX_ROWS = 200;

/**
 * @param {string[]} heads
 * @param {Child[][]} rows
 * @param {string} ifNone
 */
function table(heads, rows, ifNone) {
  if (!rows.length) return h("p", { class: "muted none" }, ifNone);
  const body = rows.slice(0, MAX_ROWS).map((cells) =>
    h(
      "tr",
      {},
      cells.map((cell, index) => h("td", { "data-head": index > 0 && heads[index] }, cell)),
    ),
  );
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        heads.map((head) => h("th", {}, head)),
      ),
    ),
    h("tbody", {}, body),
  );
}

/**
 * Holds the guest's connections while its box is ticked.
 * @param {View} view
 * @param {() => unknown} onAnswer
 */
function holding({ name, signal }, onAnswer) {
  const asked = h("div", { "aria-live": "assertive" });
  const box = h("input", { type: "checkbox", onchange: () => toggle() });
  let stop = new AbortController();

  /** @param {Record<string, string>} update */
  function take({ type, id, host, request, reason, rule }) {
    if (type !== "question") {
      if (type === "settled" || !asked.querySelector(".held"))
        fill(asked, h("p", { class: "muted none" }, "Nothing waits."));
      return void onAnswer();
    }
    const what = request ? `${request} to ${host}: ${reason}` : rule;
    /** @type {(label: string, answer: string, kind?: string) => Child} */
    const choice = (label, answer, kind) =>
      button(label, () => change("POST", `/v1/questions/${id}`, { answer }), { class: kind });
    const lasting =
      request && h("span", { class: "muted" }, `Always and Never are about all that ${rule} matches.`);
    const choices = [
      choice("Allow once", "yes", "primary"),
      choice("Always", "always"),
      choice("Not now", "no"),
      choice("Never", "never", "quiet-danger"),
    ];
    fill(
      asked,
      h(
        "div",
        { class: "note warn held" },
        h("code", {}, what),
        lasting,
        h("div", { class: "actions" }, choices),
      ),
    );
  }

  async function toggle() {
    stop.abort();
    fill(asked);
    if (!box.checked) return;
    stop = new AbortController();
    const either = AbortSignal.any([signal, stop.signal]);
    await follow(`${pathOf(name)}/watch`, take, either).catch(
      (error) => either.aborted || toast(messageOf(error), "bad"),
    );
    if (either.aborted) return;
    box.checked = false;
    fill(asked);
  }
  return h(
    "section",
    {},
    h("h2", {}, "Held"),
    h("label", { class: "check" }, box, "While this tab is open, hold what no rule mentions, and ask me"),
    asked,
  );
}

/**
 * One row for each host and port, the latest first.
 * @param {SandboxEvent[]} events
 */
function reachedIn(events) {
  /** @type {Map<string, { count: number, sent: number, received: number, time: string }>} */
  const all = new Map();
  for (const { event, host, port, sent = 0, received = 0, time } of events.filter((it) =>
    ["opened", "closed"].includes(it.event),
  )) {
    const sum = all.get(`${host}:${port}`) ?? { count: 0, sent: 0, received: 0 };
    all.set(`${host}:${port}`, {
      count: sum.count + Number(event === "opened"),
      sent: sum.sent + sent,
      received: sum.received + received,
      time,
    });
  }
  return [...all].sort(([, a], [, b]) => b.time.localeCompare(a.time));
}

/**
 * The rule that would let it through. The guest has chosen the name, so that must be no pattern.
 * @param {Denial} denial
 */
function ruleFor({ host, port, protocol, cause, rule, allow_with }) {
  const isPlain = cause === "unlisted" && protocol === "tcp" && /^[\w.-]+$/.test(host);
  return rule ? undefined : (allow_with ?? (isPlain ? `${host}:${port}` : undefined));
}

/** @param {View} view */
export function networkView(view) {
  const { name, signal } = view;
  const path = pathOf(name);
  const [refused, reached, own] = [0, 1, 2].map(() => h("div", { class: "scroll" }, loading()));
  /** @type {(kind: string, rule: string) => Promise<unknown>} */
  const edit = (kind, rule) => change("POST", `${path}/rules`, { change: kind, rules: [rule] }).then(refresh);
  /** @type {(label: string, kind: string, rule: string) => Child} */
  const editor = (label, kind, rule) =>
    button(label, () => edit(kind, rule), { class: "small", title: rule, "data-key": label + rule });

  const refresh = keepFresh(
    signal,
    async () => {
      /** @type {[{ denials: Denial[] }, { events: SandboxEvent[] }, { allow: string[], block: string[] }]} */
      const [{ denials }, { events }, { allow, block }] = await Promise.all([
        get(`${path}/denials`, signal),
        get(`${path}/events?limit=5000`, signal),
        get(`${path}/rules`, signal),
      ]);
      const denialRow = (/** @type {Denial} */ it) => {
        const rule = ruleFor(it);
        const fix =
          rule && (allow.includes(rule) ? badge("allowed", "added") : editor("Allow", "allow", rule));
        return [
          h("code", {}, `${it.host}:${it.port} ${it.request ?? ""}`),
          it.rule ? `blocked by ${it.rule}` : it.reason,
          String(it.count),
          clock(it.last_seen),
          fix,
        ];
      };
      update(refused, [denials, allow], () =>
        table(["Host", "Why", "Times", "Last", ""], denials.map(denialRow), "Nothing was refused."),
      );
      const hosts = reachedIn(events);
      update(reached, hosts, () => {
        const rows = hosts.map(([host, it]) => [
          h("code", {}, host),
          String(it.count),
          bytes(it.sent),
          bytes(it.received),
          clock(it.time),
        ]);
        return table(
          ["Host", "Connections", "Sent", "Received", "Last"],
          rows,
          "It has reached nothing yet.",
        );
      });
      update(own, [allow, block], () => {
        const row = (/** @type {string} */ rule) => [
          h("code", {}, rule),
          block.includes(rule) ? badge("block", "bad") : badge("allow", "added"),
          editor("Remove", "remove", rule),
        ];
        return table(
          ["Rule", "Action", ""],
          [...block, ...allow].map(row),
          "You have added no rule to this sandbox.",
        );
      });
    },
    (error) => [refused, reached, own].forEach((place, index) => fill(place, index === 0 && failure(error))),
  );

  const field = h("input", {
    placeholder: "example.com, or example.com GET /v1/**",
    "aria-label": "New rule",
  });
  const add = (/** @type {string} */ kind) => async () => {
    await edit(kind, field.value.trim());
    field.value = "";
  };
  const allowButton = button("Allow", add("allow"));
  field.addEventListener("keydown", (event) => event.key === "Enter" && allowButton.click());
  return h(
    "div",
    { class: "page sections" },
    holding(view, refresh),
    h("section", { "aria-label": "Refused" }, h("h2", {}, "Refused"), refused),
    h("section", { "aria-label": "Reached" }, h("h2", {}, "Reached"), reached),
    h(
      "section",
      { "aria-label": "Your rules" },
      h("h2", {}, "Your rules"),
      own,
      h("div", { class: "actions adder" }, field, allowButton, button("Block", add("block"))),
    ),
  );
}
