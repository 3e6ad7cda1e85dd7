// What the page around the chat hears: a run's events, and the rows that its tools have changed.

import { tab } from "./tab.js";

export class PageEvents {
  #host;
  #threads;
  /** Each connection begins with what has happened so far. On a thread's first, none of it is news. */
  #isCatchingUp = true;
  #isJoining = true;
  /** The run that is being heard, and how many of its events have been. */
  #runId = null;
  #count = 0;

  constructor({ view, threads }) {
    this.#host = view.root.host;
    this.#threads = threads;
    threads.addEventListener("open", () => {
      this.#isJoining = this.#isCatchingUp = true;
    });
    threads.addEventListener("change", () => {
      this.#isCatchingUp ||= threads.current.connection !== "open";
    });
    threads.addEventListener("frame", ({ detail }) => this.#receive(detail));
  }

  #receive(frame) {
    if (frame.type === "thread") {
      const wasAway = this.#isCatchingUp && !this.#isJoining;
      for (const message of frame.messages) this.#noteChange(message, wasAway);
    } else if (frame.type === "joined" || (frame.type === "ready" && !frame.live)) {
      this.#isJoining = this.#isCatchingUp = false;
    } else if (/^[A-Z]/.test(frame.type)) {
      const replayed = this.#wasHeard(frame) || this.#isJoining;
      const own = Boolean(tab.get(`asked ${this.#threads.current.state.id}`));
      this.#dispatch("conversation-event", { ...frame, replayed, own });
      this.#noteChange(frame, !replayed);
    }
  }

  // A run's events are the same on every connection, but for how deltas and progress are merged.
  #wasHeard({ type, runId, activityType }) {
    if (/_(CONTENT|ARGS)$/.test(type) || activityType === "conversation_kit.progress") {
      return this.#isCatchingUp;
    }
    if (type === "RUN_STARTED") [this.#runId, this.#count] = [runId, 0];
    const key = `heard ${this.#threads.current.id} ${this.#runId}`;
    if (++this.#count <= tab.get(key)) return true;
    tab.set(key, this.#count);
    return false;
  }

  #noteChange({ activityType, content }, isNews) {
    if (activityType !== "conversation_kit.change") return;
    const { key, model, pk } = content;
    if (isNews && !tab.get(`change ${key}`)) this.#dispatch("conversation-change", { model, pk });
    tab.set(`change ${key}`, true);
  }

  #dispatch(type, detail) {
    this.#host.dispatchEvent(new CustomEvent(type, { detail, bubbles: true, composed: true }));
  }
}
