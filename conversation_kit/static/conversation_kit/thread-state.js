// What the server has said of a thread. Nothing but its frames changes this.

export class ThreadState {
  /** Whether all that waits or is being answered has been named. */
  isKnown = false;
  isLive = false;
  /** The id of the request that is being answered, which every attempt at it shares. */
  id = null;
  /** From when an attempt is cut short until the next one says something. */
  isResuming = false;
  /** The requests known to have ended early, by id, with the `code` and `message` of any error. */
  cutShort = new Map();
  /** The prompts that wait their turn: `{ runId, prompt, files, clipped }`. */
  waiting = [];
  /** The approvals that are open. */
  interrupts = [];
  /** The open calls of a browser's tools: `{ key, runId, toolCallId, name, arguments }`. */
  calls = [];
  /** The id of the newest question. */
  question = null;
  /** The id of the newest stored message that is known, by which a stale redo is told. */
  latest = null;
  /** Who has the thread: a `state` of "", "waiting", "taken" or "over", and the person's `name`. */
  handover = { state: "" };
  /** Its `agent` and `subject`, once they are known. They are empty if it had not begun by then. */
  about = null;
  /** An acknowledgement may come before the frame that lists its prompt, or after its run. */
  #acknowledged = new Set();
  #listed = new Set();

  apply(frame) {
    switch (frame.type) {
      case "thread":
        return this.#redraw(frame);
      case "ready":
        this.isLive = frame.live || this.isResuming;
        this.isKnown = !this.isLive;
        this.about = { agent: frame.agent, subject: frame.subject };
        for (const ending of frame.undone ?? []) this.cutShort.set(ending.runId, ending);
        return;
      case "handover":
        return this.#handOver(frame);
      case "queued":
        return this.#acknowledged.add(frame.runId);
      case "queue":
        return this.#list(frame.queued);
      case "call":
        return this.calls.push(frame);
      case "withdrawn":
        this.#listed.add(frame.runId);
        return this.#list(this.waiting.filter(({ runId }) => runId !== frame.runId));
      case "RUN_STARTED":
        return this.#start(frame);
      case "RUN_FINISHED":
      case "RUN_ERROR":
        return this.#end(frame);
      default:
        if (frame.delta || frame.toolCallId) this.isResuming = false;
    }
  }

  /** A new connection begins. What the last one left open may have ended since. */
  reconnect() {
    this.isKnown = this.isResuming = false;
    this.#acknowledged.clear();
  }

  /** Whether a request waits or is being answered. Until all is known, any may be. */
  mayHave(id) {
    return !this.isKnown || this.isWaiting(id) || (this.isLive && this.id === id);
  }

  isWaiting(id) {
    const isComing = this.#acknowledged.has(id) && !this.#listed.has(id);
    return isComing || this.waiting.some(({ runId }) => runId === id);
  }

  get isWithPerson() {
    return ["waiting", "taken"].includes(this.handover.state);
  }

  /** Whether all that the thread waits for is its owner's decision. */
  get awaitsOwner() {
    const pause = this.interrupts.filter(({ metadata }) => !metadata.setAside);
    const isTheirs = pause.every(({ metadata }) => metadata.canApprove);
    return pause.length > 0 && isTheirs && !this.isWithPerson;
  }

  #redraw({ messages, queued, interrupts, handover, handoverName }) {
    this.isKnown = false;
    this.calls = [];
    this.interrupts = interrupts;
    this.question = messages.findLast(({ role }) => role === "user")?.id;
    this.latest = messages.at(-1)?.id;
    this.#list(queued);
    this.#handOver({ state: handover, name: handoverName });
  }

  #handOver({ state, name }) {
    this.handover = { state: state || (this.isWithPerson ? "over" : ""), name };
  }

  #list(prompts) {
    for (const { runId } of prompts) this.#listed.add(runId);
    this.waiting = prompts.filter(({ runId }) => runId !== this.id);
  }

  #start({ runId, parentRunId, input }) {
    const [prompt] = input.messages;
    this.isKnown = this.isLive = true;
    this.id = parentRunId ?? runId;
    this.isResuming = Boolean(parentRunId);
    this.interrupts = [];
    this.calls = [];
    this.question = prompt?.id ?? this.question;
    this.latest = prompt?.id ?? this.latest;
    this.#listed.add(this.id);
    this.#list(this.waiting);
    if (!this.isWithPerson) this.handover = { state: "" };
  }

  #end({ willRetry, outcome, code, message }) {
    this.isLive = this.isResuming = Boolean(willRetry);
    this.interrupts = outcome?.interrupts ?? [];
    const isCutShort = outcome ? outcome.type === "cancelled" : !willRetry;
    if (isCutShort) this.cutShort.set(this.id, { code, message });
  }
}
