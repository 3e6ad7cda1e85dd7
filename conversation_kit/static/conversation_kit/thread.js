// What this tab has asked of one thread and written for it. With what the server has said, that
// gives all that the page shows. It draws nothing, and outlives its time on screen, so that a late
// reply finds the thread that asked for it.

import { allFiles, BLANK_DRAFT, isBlank, joinDrafts, withoutFile } from "./draft.js";
import { ChatSocket, newId, Refused } from "./socket.js";
import { ThreadState } from "./thread-state.js";

// These end the socket and not the request, which is sent again on the next one.
const SOCKET_ENDINGS = ["closed", "signed-out", "gone"];
// Only the transcript shows these, unless one ends a wait for a later attempt.
const CONTENT_FRAMES = /^(?!RUN_)[A-Z_]+$|^html$|^pong$/;
// A sign-in closes a guest's socket a moment before the browser has the new cookie.
const SIGN_IN_MS = 1000;
const RETRY_MS = 1500;

/** Dispatches "change", "frame", "accepted" for each request that is, and "gone". */
export class Thread extends EventTarget {
  title = "";
  draft = BLANK_DRAFT;
  /** Why this tab's latest action failed. One with a `question` holds until the next is asked. */
  errors = [];
  state = new ThreadState();
  /** What the server has not acknowledged, in order: `{ frame, draft }`. */
  requests = [];
  /** Those that it has, until they are over. Their words may yet come back. */
  #accepted = [];
  /** Stops, withdrawals and promotions, until the server has done them: `{ type, runId, draft }`. */
  #commands = [];
  /** Those that have been sent over this connection. */
  #told = new WeakSet();
  /** How to settle the promise of each request, by run id. */
  #promises = new Map();
  /** The ids of the prompts that have been sent or seen waiting, in order. */
  #order = new Set();
  /** The draft as it was before words came back to it, and those words. */
  #returned = null;
  #session;
  #socketUrl;
  #complete;
  #storageKey;
  #socket = null;
  #isShown = false;
  #isClosed = false;
  #hasBeenOpen = false;
  /** Whether the server would not even begin it, as when its subject is not theirs. */
  #isBarred = false;

  /** `isNew` means that the server has not stored it. `complete` adds the chat's part to a request. */
  constructor({ id, isNew, session, socketUrl, complete, storageKey }) {
    super();
    this.id = id;
    this.isNew = isNew;
    this.#session = session;
    this.#socketUrl = socketUrl;
    this.#complete = complete;
    this.#storageKey = storageKey;
  }

  /** One of idle, sending, answering, resuming and stopping. */
  get activity() {
    if (this.#command("stop", this.#activeId)) return "stopping";
    if (this.state.isLive) return this.state.isResuming ? "resuming" : "answering";
    return this.requests.length ? "sending" : "idle";
  }

  /** The prompts that wait their turn. One that is on its way out has the `command` for that. */
  get waiting() {
    const prompts = new Map(this.state.waiting.map((prompt) => [prompt.runId, prompt]));
    for (const { frame, draft } of this.#accepted) {
      const { runId, prompt } = frame;
      if (!this.state.isWaiting(runId)) continue;
      prompts.set(runId, { runId, prompt, files: draft.files.length });
    }
    return [...prompts.values()].map((prompt) => ({
      ...prompt,
      command: this.#commands.findLast(({ runId }) => runId === prompt.runId)?.type,
    }));
  }

  /** One of connecting, open, reconnecting, signed-out and barred. */
  get connection() {
    if (this.#session.state === "signed-out") return "signed-out";
    if (this.#isBarred) return "barred";
    return ["open", "reconnecting"].includes(this.#socket?.state)
      ? this.#socket.state
      : "connecting";
  }

  /** The errors that are about the thread as it is now. */
  get problems() {
    const { question } = this.state;
    return this.errors.filter(
      (error) => !(error.question && question) || error.question === question,
    );
  }

  /** Why the draft cannot be sent just now, if it cannot. A prompt can wait its turn; an edit not. */
  get obstacle() {
    if (this.draft.files.some((file) => !file.id)) return "still-uploading";
    return this.draft.replace && this.activity !== "idle" ? "still-answering" : null;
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
    this.#accepted = saved.accepted ?? [];
    this.#commands = saved.commands ?? [];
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
  ask({ runId, aside, contextOf, ...draft }) {
    const { prompt, replace, files } = draft;
    const attachments = files.map((file) => file.id);
    // To write on instead of approving is to say no. Nothing else is pushed aside.
    const saysNo = this.state.awaitsOwner && this.activity === "idle";
    const turn = replace ? this.#redo(replace) : !saysNo && { ifBusy: "queue" };
    return this.#request({ runId, prompt, attachments, contextOf, ...turn }, draft);
  }

  regenerate(promptId) {
    if (this.activity === "idle") this.#request(this.#redo(promptId));
  }

  /** Returns a promise as `ask` does, or nothing while the thread is busy. */
  decide(interruptId, approved, editedArgs) {
    const answer = { interruptId, status: "resolved", payload: { approved, editedArgs } };
    if (this.activity === "idle") return this.#request({ resume: [answer] });
  }

  /** Give the model the results of the page's tools. */
  answer(results) {
    if (!this.#isClosed) this.#request({ results });
  }

  stop() {
    const draft = this.state.isLive ? undefined : this.requests[0]?.draft;
    if (this.#activeId) this.#give("stop", this.#activeId, draft);
  }

  /** Take a prompt out of the queue. Once the server has, its words are back in the draft. */
  withdraw(runId, prompt) {
    const own = this.#accepted.find(({ frame }) => frame.runId === runId);
    this.#give("withdraw", runId, own?.draft ?? { prompt, files: [] });
  }

  /** Stop the answer, and start a waiting prompt in its place. */
  promote(runId) {
    this.#give("promote", runId);
  }

  markRead() {
    this.#socket?.markRead();
  }

  /** Give up on every request, and put their words back into the draft. */
  takeBack(error) {
    for (const request of this.requests) this.#settle(request, error);
  }

  get #activeId() {
    return this.state.isLive ? this.state.id : this.requests[0]?.frame.runId;
  }

  get #awaitsServer() {
    return [this.requests, this.#accepted, this.#commands].some(({ length }) => length);
  }

  get #needsSocket() {
    return !this.#isClosed && (this.#isShown || this.#awaitsServer || this.state.calls.length > 0);
  }

  #redo(replace) {
    return { replace, latest: this.state.latest ?? replace };
  }

  #command(type, runId) {
    return this.#commands.find((command) => command.type === type && command.runId === runId);
  }

  #give(type, runId, draft) {
    if (this.#command(type, runId)) return;
    this.#commands.push({ type, runId, draft });
    this.update({ errors: [] });
  }

  // Only once the server has the request, so that it is known whether that runs or waits.
  #tellCommands() {
    if (this.connection !== "open" || !this.state.isKnown) return;
    for (const command of this.#commands) {
      const { runId } = command;
      if (this.#told.has(command) || this.#isUnsent(runId)) continue;
      if (command.draft && this.state.isWaiting(runId)) command.type = "withdraw";
      this.#told.add(command);
      this.#socket.tell({ type: command.type, runId });
    }
  }

  #request({ runId = newId(), ...fields }, draft) {
    const request = { frame: this.#complete({ ...fields, runId, retry: true }), draft };
    const accepted = new Promise((resolve, reject) => {
      this.#promises.set(runId, { resolve, reject });
    });
    accepted.catch(() => {}); // The refusal is shown, so a caller need not handle it.
    this.#order.delete(runId);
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
      if (request.frame.results) return; // The server tells the model that none came.
      // Somebody who was a moment sooner decided the same, and the card shows it.
      const wanted = request.frame.resume?.[0].payload.approved ? "approved" : "denied";
      if (error.decision !== wanted) this.#fail(request, error, this.state.question);
    }
  }

  #settle(request, error) {
    const { runId } = request.frame;
    const promise = this.#promises.get(runId);
    this.#promises.delete(runId);
    this.requests = this.requests.filter((other) => other !== request);
    if (error) {
      promise?.reject(error);
      if (request.draft) this.#giveBack(runId, { ...request.draft, runId });
    } else {
      promise?.resolve(runId);
      this.#accepted.push(request);
    }
    this.#changed();
  }

  // Words that came back still need their reason when the thread has moved on.
  #fail({ draft }, { code, message }, question) {
    this.addError({ code, message, question: draft ? null : question });
  }

  // Several that come back stand in the order in which they were sent.
  #giveBack(runId, draft) {
    if (this.#returned?.result !== this.draft) this.#returned = { rest: this.draft, by: new Map() };
    const { rest, by } = this.#returned;
    by.set(runId, draft);
    const drafts = [...this.#order.add(runId)].map((id) => by.get(id)).filter(Boolean);
    this.draft = this.#returned.result = drafts.reduceRight((all, d) => joinDrafts(d, all), rest);
  }

  #receive(frame) {
    const isNews = this.state.isResuming || !CONTENT_FRAMES.test(frame.type);
    this.state.apply(frame);
    if (frame.type === "thread") {
      this.isNew = !frame.messages.length && !frame.title && !frame.queued.length;
    }
    if (frame.type === "RUN_STARTED") this.isNew = false;
    if (frame.type === "thread" || frame.type === "title") this.title = frame.title;
    if (["withdrawn", "promoted", "refused"].includes(frame.type)) this.#answered(frame);
    if (isNews) this.#changed();
    this.dispatchEvent(new CustomEvent("frame", { detail: frame }));
  }

  #answered({ type, runId, code, message }) {
    const command = this.#commands.find((c) => c.runId === runId && this.#told.has(c));
    if (!command || code === "duplicate") return; // That answers a request which was resent.
    this.#commands = this.#commands.filter((other) => other !== command);
    if (type === "refused") this.addError({ code, message });
    else if (type === "withdrawn") this.#giveBack(runId, command.draft);
  }

  #isUnsent(runId) {
    return this.requests.some(({ frame }) => frame.runId === runId);
  }

  /** Let go of whatever the thread's state has overtaken. */
  #tidy() {
    const { state } = this;
    const isOpen = ({ runId }) => state.mayHave(runId) || this.#isUnsent(runId);
    const over = this.#accepted.filter(({ frame }) => !isOpen(frame));
    this.#accepted = this.#accepted.filter((request) => !over.includes(request));
    // The others wait for their answers.
    this.#commands = this.#commands.filter((c) => c.type !== "stop" || isOpen(c));
    for (const request of over) if (request.frame.replace) this.#afterRedo(request);
    for (const { runId } of [...state.waiting, ...this.requests.map(({ frame }) => frame)]) {
      this.#order.add(runId);
    }
    this.errors = this.errors.filter(
      ({ code }) => !code?.startsWith("still-") || code === this.obstacle,
    );
  }

  // A redo that is cut short leaves the old turns, and so no trace of its words or its error.
  #afterRedo(request) {
    const { runId, replace } = request.frame;
    const ending = this.state.cutShort.get(runId);
    if (ending && request.draft) this.#giveBack(runId, request.draft);
    if (ending?.code) this.#fail(request, ending, replace);
  }

  #socketChanged() {
    const { state } = this.#socket;
    if (state === "open") {
      this.#hasBeenOpen = true;
      this.#isBarred = false;
      this.errors = this.errors.filter(({ code }) => code !== "unreachable");
      this.state.reconnect();
      this.#told = new WeakSet();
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
    this.state = new ThreadState();
    socket?.close();
  }

  #changed() {
    if (this.#isClosed) return;
    this.#tidy();
    this.#tellCommands();
    if (!this.#needsSocket) this.#disconnect();
    const { isNew, draft, requests } = this;
    const saved = { isNew, draft, requests, accepted: this.#accepted, commands: this.#commands };
    const isWorthSaving = this.hasUnsent || this.#awaitsServer;
    this.#session.storage?.tab.set(this.#storageKey, isWorthSaving ? saved : null);
    this.dispatchEvent(new Event("change"));
  }
}

function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
