// All that the page knows of one thread, and the only place where that changes. It draws nothing.
// It outlives its time on screen, so a late reply finds the thread that asked for it.

import { allFiles, BLANK_DRAFT, isBlank, joinDrafts, withoutFile } from "./draft.js";
import { RunState } from "./run-state.js";
import { ChatSocket, newId, Refused } from "./socket.js";

// These end the socket and not the request, which is sent again on the next one.
const SOCKET_ENDINGS = ["closed", "signed-out", "gone"];
// After these, all that is live or waiting is known.
const SETTLING_FRAMES = ["ready", "queue", "RUN_STARTED", "RUN_FINISHED", "RUN_ERROR"];
const CHANGING_FRAMES = [...SETTLING_FRAMES, "thread", "title", "queued", "handover"];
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
  #model;
  #storageKey;
  #socket = null;
  #isShown = false;
  #isClosed = false;
  #hasBeenOpen = false;
  /** Whether the server would not even begin it, as when its subject is not theirs. */
  #isBarred = false;
  #run = new RunState();
  /** The ids of the requests that were stopped or withdrawn, until the server has done it. */
  #stops = [];
  /** An edit that is being answered: `{ runId, draft }`. The server keeps it only if that works. */
  #edit = null;
  /** How to settle the promise of each request, by run id. */
  #promises = new Map();
  /** The files of this tab's prompts that have waited, by run id. The server only counts them. */
  #queuedFiles = new Map();

  /** `isNew` means that the server has not stored it. */
  constructor({ id, isNew, session, socketUrl, model, storageKey }) {
    super();
    this.id = id;
    this.isNew = isNew;
    this.#session = session;
    this.#socketUrl = socketUrl;
    this.#model = model;
    this.#storageKey = storageKey;
  }

  /** One of idle, sending, answering, resuming and stopping. */
  get activity() {
    if (this.#stops.includes(this.#activeId)) return "stopping";
    if (this.#run.isLive) return this.#run.isResuming ? "resuming" : "answering";
    return this.requests.length ? "sending" : "idle";
  }

  /** The prompts that the server has, and that wait their turn. */
  get waiting() {
    return this.#run.waiting.filter(({ runId }) => !this.#stops.includes(runId));
  }

  get handover() {
    return this.#run.handover;
  }

  /** One of connecting, open, reconnecting, signed-out and barred. */
  get connection() {
    if (this.#session.state === "signed-out") return "signed-out";
    if (this.#isBarred) return "barred";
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
    this.#stops = saved.stops;
    this.#edit = saved.edit;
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

  /** Pass on what was written before it had a socket. An upload cannot change its thread. */
  moveTo(other) {
    if (this.#hasBeenOpen || this.draft.files.length) return;
    other.draft = joinDrafts(other.draft, this.draft);
    other.requests.push(...this.requests);
    for (const entry of this.#promises) other.#promises.set(...entry);
    this.update({ draft: BLANK_DRAFT, requests: [] });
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
    // To write on instead of approving is to say no. Nothing else is pushed aside.
    const turn = replace ? this.#redo(replace) : !this.#run.awaitsOwner && { ifBusy: "queue" };
    return this.#request({ runId, prompt, attachments, ...turn }, draft);
  }

  regenerate(promptId) {
    if (this.activity === "idle") this.#request(this.#redo(promptId));
  }

  decide(interruptId, approved) {
    const answer = { interruptId, status: "resolved", payload: { approved } };
    if (this.activity === "idle") this.#request({ resume: [answer] });
  }

  stop(runId = this.#activeId) {
    if (!runId) return;
    this.#stops.push(runId);
    this.#socket?.stop(runId);
    this.#changed();
  }

  markRead() {
    this.#socket?.markRead();
  }

  /** Take a prompt out of the queue, and put it back into the draft. */
  withdraw(runId) {
    const { prompt } = this.waiting.find((other) => other.runId === runId);
    this.draft = joinDrafts({ prompt, files: this.#queuedFiles.get(runId) ?? [] }, this.draft);
    this.stop(runId);
  }

  /** Give up on every request, and put their words back into the draft. */
  takeBack(error) {
    for (const request of this.requests.toReversed()) this.#settle(request, error);
  }

  get #activeId() {
    return this.#run.isLive ? this.#run.id : this.requests[0]?.frame.runId;
  }

  get #awaitsServer() {
    return this.requests.length > 0 || this.#stops.length > 0 || Boolean(this.#edit);
  }

  get #needsSocket() {
    return !this.#isClosed && (this.#isShown || this.#awaitsServer);
  }

  #redo(replace) {
    return { replace, latest: this.#run.latest ?? replace };
  }

  #request({ runId = newId(), ...fields }, draft) {
    const model = fields.resume ? undefined : this.#model();
    const request = { frame: { ...fields, runId, model, retry: true }, draft };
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
      // Somebody who was a moment sooner decided the same, and the card shows it.
      const wanted = request.frame.resume?.[0].payload.approved ? "approved" : "denied";
      if (error.decision !== wanted) this.addError(error);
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
    if (!this.#run.mayHave(runId)) this.#stops = this.#stops.filter((id) => id !== runId);
    this.#changed();
  }

  #receive(frame) {
    const { type } = frame;
    const wasResuming = this.#run.isResuming;
    const request = this.requests.find((request) => request.frame.runId === frame.runId);
    this.#run.apply(frame);
    if (type === "queued" && request) this.#queuedFiles.set(frame.runId, request.draft.files);
    if (type === "thread") {
      this.title = frame.title;
      this.isNew = !frame.messages.length && !frame.title && !frame.queued.length;
    } else if (type === "title") {
      this.title = frame.title;
    } else if (type === "queued" && request && !this.#run.isWaiting(frame.runId)) {
      const { prompt, files } = request.draft; // The "queue" frame may be a moment behind.
      this.#run.waiting.push({ runId: frame.runId, prompt, files: files.length });
    } else if (type === "RUN_STARTED") {
      this.isNew = false;
      this.errors = this.errors.filter((error) => error.type !== "RUN_ERROR");
      if (request?.draft?.replace) this.#edit = { runId: frame.runId, draft: request.draft };
    }
    if (this.#edit) this.#followEdit(frame);
    if (SETTLING_FRAMES.includes(type)) this.#forgetDoneStops();
    if (CHANGING_FRAMES.includes(type) || wasResuming) this.#changed();
    this.dispatchEvent(new CustomEvent("frame", { detail: frame }));
  }

  #followEdit({ type, messages, outcome }) {
    const { runId, draft } = this.#edit;
    if (this.#run.isResuming) return;
    const hasEnded = !this.#run.isLive && this.#run.id === runId;
    // A socket that missed the end can tell a failure by the old message being there.
    const isUndone = type === "thread" && messages.some(({ id }) => id === draft.replace);
    if (isUndone || (hasEnded && (type === "RUN_ERROR" || outcome?.type === "cancelled"))) {
      this.draft = joinDrafts(draft, this.draft);
    }
    if (isUndone || hasEnded || (type === "ready" && !this.#run.isLive)) this.#edit = null;
  }

  #forgetDoneStops() {
    const isUnsent = (id) => this.requests.some(({ frame }) => frame.runId === id);
    this.#stops = this.#stops.filter((id) => isUnsent(id) || this.#run.mayHave(id));
  }

  #socketChanged() {
    const { state } = this.#socket;
    if (state === "open") {
      this.#hasBeenOpen = true;
      this.#isBarred = false;
      this.errors = this.errors.filter(({ code }) => code !== "unreachable");
      this.#run.isResuming = false;
      for (const runId of this.#stops) this.#socket.stop(runId);
    }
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
    if (isKnown && socket.state === "gone") return this.#giveUp();
    await pause(RETRY_MS);
    if (socket === this.#socket) this.connect();
  }

  #giveUp() {
    if (this.#hasBeenOpen || !this.isNew) return this.dispatchEvent(new Event("gone"));
    this.#isBarred = true; // Another new thread would fare no better.
    this.#disconnect();
    this.takeBack(new Refused("barred"));
    this.#changed();
  }

  #disconnect() {
    const socket = this.#socket;
    this.#socket = null;
    this.#run = new RunState();
    socket?.close();
  }

  #changed() {
    if (this.#isClosed) return;
    if (!this.#needsSocket) this.#disconnect();
    const { isNew, draft, requests } = this;
    const saved = { isNew, draft, requests, stops: this.#stops, edit: this.#edit };
    const isWorthSaving = this.hasUnsent || this.#awaitsServer;
    this.#session.storage?.tab.set(this.#storageKey, isWorthSaving ? saved : null);
    this.dispatchEvent(new Event("change"));
  }
}

function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
