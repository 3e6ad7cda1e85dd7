// What the server has said that a thread is doing. It is rebuilt from the frames of each socket.

export class RunState {
  isLive = false;
  /** The id of the request that is being answered, which every attempt at it shares. */
  id = null;
  /** From when an attempt is cut short until the next one says something. */
  isResuming = false;
  /** The prompts that wait their turn: `{ runId, prompt, files }`. */
  waiting = [];
  /** The approvals that are open. */
  interrupts = [];
  /** The id of the newest stored message that is known, by which a stale redo is told. */
  latest = null;
  /** Who has the thread: a `state` of "", "waiting" or "taken", and the person's `name`. */
  handover = { state: "" };

  apply(frame) {
    switch (frame.type) {
      case "thread":
        this.waiting = frame.queued;
        this.interrupts = frame.interrupts;
        this.latest = frame.messages.at(-1)?.id;
        this.handover = { state: frame.handover, name: frame.handoverName };
        return;
      case "handover":
        this.handover = frame;
        return;
      case "ready":
        this.isLive = frame.live || this.isResuming;
        return;
      case "queue":
        this.waiting = frame.queued.filter(({ runId }) => runId !== this.id);
        return;
      case "RUN_STARTED":
        return this.#start(frame);
      case "RUN_FINISHED":
      case "RUN_ERROR":
        this.isLive = this.isResuming = Boolean(frame.willRetry);
        this.interrupts = frame.outcome?.interrupts ?? [];
        return;
      default:
        if (frame.delta || frame.toolCallId) this.isResuming = false;
    }
  }

  /** Whether a request waits or is being answered. It may be, if the live run is not named yet. */
  mayHave(id) {
    return this.isWaiting(id) || (this.isLive && (this.id ?? id) === id);
  }

  isWaiting(id) {
    return this.waiting.some(({ runId }) => runId === id);
  }

  /** Whether all that the thread waits for is its owner's decision. */
  get awaitsOwner() {
    const { interrupts, waiting } = this;
    const isTheirs = interrupts.every(({ metadata }) => metadata.canApprove);
    return interrupts.length > 0 && isTheirs && !waiting.length && !this.handover.state;
  }

  #start({ runId, parentRunId, input }) {
    this.isLive = true;
    this.id = parentRunId ?? runId;
    this.isResuming = Boolean(parentRunId);
    this.waiting = this.waiting.filter((prompt) => prompt.runId !== this.id);
    this.interrupts = [];
    this.latest = input.messages[0]?.id ?? this.latest;
  }
}
