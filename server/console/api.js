// Talking to the server. The token lives in this tab alone, since a cookie would also go to the
// other ports of this host, where guests serve their pages.

import { toast } from "./dom.js";

/** @param {string} text */
const sentence = (text) => (/[.?!]$/.test(text) || text.includes("\n") ? text : `${text}.`);

export class ApiError extends Error {
  /** @param {{ code: string, message: string, hint?: string | null }} error */
  constructor({ code, message, hint }) {
    super(hint ? `${sentence(message)}\n${sentence(hint[0].toUpperCase() + hint.slice(1))}` : message);
    this.code = code;
    this.reason = message;
  }
}

export const token = () => sessionStorage.getItem("token") ?? "";

/** @param {string} value */
export const setToken = (value) => sessionStorage.setItem("token", value);

/** @param {string} name */
export const pathOf = (name) => `/v1/sandboxes/${encodeURIComponent(name)}`;

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function send(path, options) {
  const headers = { authorization: `Bearer ${token()}`, "content-type": "application/json" };
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server does not answer. Run `clawk ui` again.");
  });
  if (!response.ok) throw new ApiError((await response.json()).error);
  return response;
}

/**
 * @param {string} path
 * @param {AbortSignal} [signal]
 */
export const get = async (path, signal) => (await send(path, { signal })).json();

/**
 * Changes something, and shows what clawk has to say about that.
 * @param {"POST" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 * @param {RegExp} [known] The notices that a dialog has given already.
 */
export async function change(method, path, body, known) {
  const reply = await (await send(path, { method, body: body && JSON.stringify(body) })).json();
  for (const notice of reply.notices ?? []) if (!known?.test(notice)) toast(notice);
  return reply;
}

/**
 * Hands each server-sent event to `take`, until the stream ends.
 * @param {string} path
 * @param {(data: any) => void} take
 * @param {AbortSignal} [signal]
 */
export async function follow(path, take, signal) {
  const reader = (await send(path, { signal })).body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader?.read(); piece && !piece.done; piece = await reader?.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines.filter((line) => line.startsWith("data:"))) take(JSON.parse(line.slice(5)));
  }
}

/** @param {string} name */
export function openStream(name) {
  const hex = [...new TextEncoder().encode(token())].map((byte) => byte.toString(16).padStart(2, "0"));
  const url = `${location.origin.replace("http", "ws")}${pathOf(name)}/stream`;
  const socket = new WebSocket(url, ["clawk", `clawk.token.${hex.join("")}`]);
  socket.binaryType = "arraybuffer";
  return socket;
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * Does `work` now and then again, until the view is gone. Slow work is done less often.
 * Returns a function that does it at once.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} work
 * @param {(error: unknown) => void} onError
 */
export function keepFresh(signal, work, onError) {
  const once = () => work().catch((error) => signal.aborted || onError(error));
  void (async () => {
    for (let isFirst = true; !signal.aborted; isFirst = false) {
      const start = performance.now();
      if (isFirst || !document.hidden) await once();
      await sleep(Math.max(2000, 5 * (performance.now() - start)));
    }
  })();
  return once;
}
