// All that the page knows of one thread, and the only place where that changes. It draws nothing.
// It outlives its time on screen, so a late reply finds the thread that asked for it.

import { allFiles, BLANK_DRAFT, isBlank, joinDrafts, withoutFile } from "./draft.js";
import { ChatSocket, newId, Refused } from "./socket.js";

// These end the socket and not the request, which is sent again on the next one.
const SOCKET_ENDINGS = ["closed", "signed-out", "gone"];
// A sign-in closes a guest's socket a moment before the browser has the new cookie.
const SIGN_IN_MS = 1000;
const RETRY_MS = 1500;

/** Dispatches "change", "frame", "accepted" for each request that is, and "gone". */
export class Thread extends EventTarget {
  title = "";
  draft = BLANK_DRAFT;
  errors = [];
  /** What the server has not acknowledged, in order: `{ frame, draft }`. */
  requests = [];
  #session;
  #socketUrl;
  #storageKey;
  #socket = null;
  #isShown = false;
  #isClosed = false;
  #isLive = false;
  #runId;
  /** The id of the run that was asked to stop, until it has. */
  #stopping = null;
  /** How to settle the promise of each request, by run id. */
  #promises = new Map();

  /** `isNew` means that the server has not stored it. */
  constructor({ id, isNew, session, socketUrl, storageKey }) {
    super();
    this.id = id;
    this.isNew = isNew;
    this.#session = session;
    this.#socketUrl = socketUrl;
    this.#storageKey = storageKey;
  }

  /** One of idle, sending, answering and stopping. */
  get activity() {
    if (this.#stopping) return "stopping";
    if (this.#isLive) return "answering";
    return this.requests.length ? "sending" : "idle";
  }

  /** One of connecting, open, reconnecting and signed-out. */
  get connection() {
    if (this.#session.state === "signed-out") return "signed-out";
    return ["open", "reconnecting"].includes(this.#socket?.state)
      ? this.#socket.state
      : "connecting";
  }

  /** Whether it holds anything that only this tab has. */
  get hasUnsent() {
    return !isBlank(this.draft) || Boolean(this.draft.replace) || this.requests.length > 0;
  }

  get isUnused() {
    return this.isNew && !this.hasUnsent;
  }

  /** Take up what an earlier page left in storage. */
  load() {
    const saved = this.#session.storage?.tab.get(this.#storageKey);
    if (!saved) return;
    for (const file of allFiles(saved.draft).filter(({ id }) => !id)) {
      saved.draft = withoutFile(saved.draft, file);
      this.errors.push({ code: "upload-interrupted", about: file.name });
    }
    this.isNew = saved.isNew;
    this.draft = joinDrafts(saved.draft, this.draft);
    this.requests.unshift(...saved.requests);
    this.#stopping = saved.stopping;
  }

  show() {
    this.#isShown = true;
    this.connect();
  }

  hide() {
    this.#isShown = false;
    this.#changed();
  }

  /** Start on a fresh socket, which begins with the whole thread. */
  connect() {
    this.#disconnect();
    if (this.#session.state === "signed-out") this.takeBack(new Refused("signed-out"));
    if (this.#session.canChat && this.#needsSocket) {
      // Otherwise one person's request could be resent under the next one's cookie.
      const beforeReconnect = () => this.#session.check();
      const socket = new ChatSocket(this.#socketUrl, { beforeReconnect });
      socket.addEventListener("frame", ({ detail }) => this.#receive(detail));
      socket.addEventListener("state", () => socket === this.#socket && this.#socketChanged());
      this.#socket = socket;
      for (const request of this.requests) this.#transmit(request);
      if (this.#stopping) socket.stop(this.#stopping);
    }
    this.#changed();
  }

  /** End its life on this page. What it has saved stays, unless it is to `forget`. */
  close({ forget = false } = {}) {
    this.#isClosed = true;
    this.#disconnect();
    for (const file of allFiles(this.draft)) file.upload?.abort();
    for (const { reject } of this.#promises.values()) reject(new Refused("closed"));
    if (forget) this.#session.storage?.tab.set(this.#storageKey, null);
  }

  update(values) {
    Object.assign(this, values);
    this.#changed();
  }

  addError(error) {
    const others = this.errors.filter((e) => e.code !== error.code || e.about !== error.about);
    this.update({ errors: [...others, error] });
  }

  /** Send a draft. Resolves to its run's id. If it is refused, it returns to the composer. */
  ask({ runId, aside, ...draft }) {
    const { prompt, replace, files } = draft;
    const attachments = files.map((file) => file.id);
    return this.#request({ runId, prompt, replace, attachments }, draft);
  }

  regenerate(promptId) {
    if (this.activity === "idle") this.#request({ replace: promptId });
  }

  decide(interruptId, approved) {
    const answer = { interruptId, status: "resolved", payload: { approved } };
    if (this.activity === "idle") this.#request({ resume: [answer] });
  }

  stop() {
    const runId = this.#isLive ? this.#runId : this.requests[0]?.frame.runId;
    if (!runId) return;
    this.#stopping = runId;
    this.#socket?.stop(runId);
    this.#changed();
  }

  /** Give up on every request, and put their words back into the draft. */
  takeBack(error) {
    for (const request of this.requests.toReversed()) this.#settle(request, error);
  }

  get #needsSocket() {
    return !this.#isClosed && (this.#isShown || this.requests.length || this.#stopping);
  }

  #request({ runId = newId(), ...fields }, draft) {
    const request = { frame: { ...fields, runId }, draft };
    const accepted = new Promise((resolve, reject) => {
      this.#promises.set(runId, { resolve, reject });
    });
    accepted.catch(() => {}); // The refusal is shown, so a caller need not handle it.
    this.update({ requests: [...this.requests, request], errors: [] });
    if (this.#socket) this.#transmit(request);
    else this.connect();
    return accepted;
  }

  async #transmit(request) {
    try {
      await this.#socket.send(request.frame);
      this.isNew = false;
      this.#settle(request);
      this.dispatchEvent(new Event("accepted"));
    } catch (error) {
      if (SOCKET_ENDINGS.includes(error.code)) return;
      this.#settle(request, error);
      this.addError(error);
    }
  }

  #settle(request, error) {
    const { runId } = request.frame;
    const promise = this.#promises.get(runId);
    this.#promises.delete(runId);
    if (error) promise?.reject(error);
    else promise?.resolve(runId);
    if (error && request.draft) this.draft = joinDrafts({ ...request.draft, runId }, this.draft);
    this.requests = this.requests.filter((other) => other !== request);
    this.#noteRun(this.#isLive, this.#runId);
  }

  #receive(frame) {
    switch (frame.type) {
      case "thread":
        this.update({ title: frame.title, isNew: !frame.messages.length && !frame.title });
        break;
      case "ready":
        this.#noteRun(frame.live, this.#runId);
        break;
      case "RUN_STARTED":
        this.isNew = false;
        this.#noteRun(true, frame.runId);
        break;
      case "RUN_FINISHED":
      case "RUN_ERROR":
        this.#noteRun(false);
    }
    this.dispatchEvent(new CustomEvent("frame", { detail: frame }));
  }

  #noteRun(isLive, runId) {
    this.#isLive = isLive;
    this.#runId = runId;
    const isPending = this.requests.some(({ frame }) => frame.runId === this.#stopping);
    const mayBeLive = isLive && (runId ?? this.#stopping) === this.#stopping;
    if (!isPending && !mayBeLive) this.#stopping = null;
    this.#changed();
  }

  #socketChanged() {
    const { state } = this.#socket;
    if (state === "open") this.errors = this.errors.filter(({ code }) => code !== "unreachable");
    if (state === "signed-out" || state === "gone") this.#findOutWhy(this.#socket);
    this.#changed();
  }

  // If somebody has signed in or out, the session's events replace the socket.
  async #findOutWhy(socket) {
    if (this.#session.state === "guest") await pause(SIGN_IN_MS);
    const isKnown = await this.#session.check().then(
      () => true,
      () => false,
    );
    if (socket !== this.#socket) return;
    if (isKnown && socket.state === "gone") return this.dispatchEvent(new Event("gone"));
    await pause(RETRY_MS);
    if (socket === this.#socket) this.connect();
  }

  #disconnect() {
    const socket = this.#socket;
    this.#socket = this.#runId = null;
    this.#isLive = false;
    socket?.close();
  }

  #changed() {
    if (this.#isClosed) return;
    if (!this.#needsSocket) this.#disconnect();
    const { isNew, draft, requests } = this;
    const saved = { isNew, draft, requests, stopping: this.#stopping };
    this.#session.storage?.tab.set(
      this.#storageKey,
      this.hasUnsent || this.#stopping ? saved : null,
    );
    this.dispatchEvent(new Event("change"));
  }
}

function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
