// The connection to one thread. It needs no page and no other module.

const FINAL_STATES = { 4401: "signed-out", 4404: "gone" };
const ACKNOWLEDGEMENTS = ["RUN_STARTED", "queued", "refused"];
const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 15_000;
// A dead network often closes nothing, so a silent connection is asked for a sign of life.
const SILENCE_MS = 25_000;
const ANSWER_MS = 10_000;
const UNAVAILABLE_TRIES = 4;
// Daphne drops a socket that sends more, and the frame would be resent for ever.
const MAX_FRAME_BYTES = 1024 * 1024;

export class Refused extends Error {
  constructor(code, message = code) {
    super(message);
    this.code = code;
  }
}

// Not randomUUID(), which a page without HTTPS lacks.
export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * Dispatches "frame" for each frame from the server and "state" for each change of state, with
 * the value in `detail`. The states are connecting, open, reconnecting, signed-out, gone and closed.
 */
export class ChatSocket extends EventTarget {
  state = "connecting";
  #url;
  #protocols;
  #beforeReconnect;
  #socket;
  #timer;
  #failures = 0;
  #unacknowledged = new Map();
  #stop = null;
  #lifetime = new AbortController();

  /**
   * `protocols` is a list of subprotocols, or a function that returns a fresh one.
   * `beforeReconnect` is awaited before anything is resent, and may close the socket.
   */
  constructor(url, { protocols = [], beforeReconnect = () => {} } = {}) {
    super();
    this.#beforeReconnect = beforeReconnect;
    this.#url = new URL(url, globalThis.location?.href);
    this.#url.protocol = this.#url.protocol.replace("http", "ws");
    this.#protocols = typeof protocols === "function" ? protocols : () => protocols;
    const { signal } = this.#lifetime;
    const hurry = () => this.state === "reconnecting" && this.#tryAgain();
    globalThis.addEventListener?.("online", hurry, { signal });
    globalThis.addEventListener?.("offline", () => this.#reconnect(), { signal });
    this.#connect();
  }

  /** Start or queue a run. Resolves once the server has stored the request, or rejects with `Refused`. */
  send({ runId = newId(), ...request }) {
    return new Promise((resolve, reject) => {
      const text = JSON.stringify({ ...request, runId });
      if (this.#lifetime.signal.aborted) throw new Refused(this.state);
      if (new Blob([text]).size > MAX_FRAME_BYTES) throw new Refused("too-long");
      this.#unacknowledged.set(runId, { text, resolve, reject, tries: 0 });
      this.#write(text);
    });
  }

  /** Stop a run. With its id, this also works across a lost connection. */
  stop(runId) {
    const text = JSON.stringify({ type: "stop", runId });
    this.#stop = runId ? text : null;
    this.#write(text);
  }

  /** Say that the thread has been seen, which clears its unread mark. */
  markRead() {
    this.tell({ type: "read" });
  }

  /** Send a frame that starts no run. It is lost if the socket is not open. */
  tell(frame) {
    this.#write(JSON.stringify(frame));
  }

  close() {
    this.#end("closed");
  }

  #connect() {
    this.#drop();
    this.#socket = new WebSocket(this.#url, this.#protocols());
    this.#socket.onmessage = ({ data }) => this.#read(JSON.parse(data));
    this.#socket.onclose = ({ code }) =>
      code in FINAL_STATES ? this.#end(FINAL_STATES[code]) : this.#reconnect();
    this.#after(SILENCE_MS, () => this.#reconnect());
  }

  #reconnect() {
    this.#drop();
    this.#after(pause(this.#failures++), () => this.#tryAgain());
    this.#enter("reconnecting");
  }

  async #tryAgain() {
    this.#drop();
    try {
      await this.#beforeReconnect();
      if (this.state === "reconnecting") this.#connect();
    } catch {
      if (this.state === "reconnecting") this.#reconnect();
    }
  }

  #end(state) {
    this.#drop();
    this.#lifetime.abort();
    for (const { reject } of this.#unacknowledged.values()) reject(new Refused(state));
    this.#unacknowledged.clear();
    this.#enter(state);
  }

  #drop() {
    clearTimeout(this.#timer);
    if (!this.#socket) return;
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
  }

  #read(frame) {
    this.#after(SILENCE_MS, () => this.#ping());
    if (this.state !== "open") this.#open();
    if (ACKNOWLEDGEMENTS.includes(frame.type)) this.#acknowledge(frame);
    this.dispatchEvent(new CustomEvent("frame", { detail: frame }));
  }

  #open() {
    this.#failures = 0;
    const owed = Array.from(this.#unacknowledged.values(), ({ text }) => text);
    for (const text of this.#stop ? [...owed, this.#stop] : owed) this.#socket.send(text);
    this.#enter("open");
  }

  #acknowledge({ type, runId, code, message, ...details }) {
    const request = this.#unacknowledged.get(runId);
    if (!request) return;
    if (code === "unavailable" && ++request.tries < UNAVAILABLE_TRIES) {
      const resend = () => this.#unacknowledged.has(runId) && this.#write(request.text);
      setTimeout(resend, pause(request.tries));
      return;
    }
    this.#unacknowledged.delete(runId);
    if (type !== "refused" || code === "duplicate") request.resolve(runId);
    else request.reject(Object.assign(new Refused(code, message), details));
  }

  #write(text) {
    if (this.state !== "open" || this.#socket.readyState !== WebSocket.OPEN) return;
    this.#socket.send(text);
    this.#after(ANSWER_MS, () => this.#ping());
  }

  #ping() {
    this.#write('{"type":"ping"}');
    this.#after(ANSWER_MS, () => this.#reconnect());
  }

  #after(milliseconds, action) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, milliseconds);
  }

  #enter(state) {
    if (state === this.state) return;
    this.state = state;
    this.dispatchEvent(new CustomEvent("state", { detail: state }));
  }
}

// With jitter, so that a restarted server does not meet all its clients at once.
function pause(failures) {
  return Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS) * (0.5 + Math.random() / 2);
}
