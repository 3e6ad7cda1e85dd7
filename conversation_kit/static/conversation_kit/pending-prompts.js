// The prompts that are not in the conversation yet: those on their way, and those that wait.

import { Message } from "./message.js";
import { oncePerDoubleTap } from "./view.js";

export class PendingPrompts {
  #view;
  #threads;
  #onSent;
  /** The bubble of each, by run id. */
  #bubbles = new Map();

  /** `onSent` is called when one of this tab's own appears. */
  constructor({ view, api, threads }, onSent) {
    this.#view = view;
    this.#threads = threads;
    this.#onSent = onSent;
    threads.addEventListener("change", () => this.#draw());
    view.on({
      promote: oncePerDoubleTap((button) => {
        threads.current.promote(button.closest(".user").dataset.run);
        view.focusComposer();
      }),
      withdraw: oncePerDoubleTap(async (button) => {
        const [thread, id] = [threads.current, button.closest(".user").dataset.run];
        const { prompt, clipped } = thread.waiting.find(({ runId }) => runId === id);
        view.focusComposer();
        // First, since the server keeps no copy of what is withdrawn.
        thread.withdraw(id, clipped ? await api.waitingPrompt(thread.id, id) : prompt);
      }),
    });
  }

  #draw() {
    const { requests, waiting, activity } = this.#threads.current;
    const sending = requests
      .filter(({ draft }) => draft && !draft.replace)
      .map(({ frame, draft }) => ({ runId: frame.runId, ...draft, isSending: true }));
    const prompts = new Map([...waiting, ...sending].map((prompt) => [prompt.runId, prompt]));
    for (const [runId, bubble] of this.#bubbles) {
      if (prompts.has(runId)) continue;
      this.#bubbles.delete(runId);
      if (bubble.matches(":focus-within")) this.#view.focusComposer();
      bubble.remove();
    }
    let previous = null;
    for (const prompt of prompts.values()) {
      const isNew = !this.#bubbles.has(prompt.runId);
      const bubble = isNew ? this.#make(prompt) : this.#bubbles.get(prompt.runId);
      const status = bubble.querySelector(".waiting");
      status.hidden = Boolean(prompt.isSending);
      status.dataset.command = prompt.command ?? "";
      status.firstElementChild.textContent = this.#view.word(`waiting-${prompt.command ?? "turn"}`);
      // The one that is about to be answered goes above the sign of work, and the rest below.
      const isNext = !previous && prompt.isSending && activity !== "answering";
      const list = this.#view.find(isNext ? ".sending" : ".queue");
      if (bubble.parentElement !== list) {
        if (previous?.parentElement === list) previous.after(bubble);
        else list.prepend(bubble);
      }
      if (isNew && prompt.isSending) this.#onSent();
      previous = bubble;
    }
  }

  #make({ runId, prompt, files, isSending }) {
    const message = new Message(this.#view, "", "user");
    const { element } = message;
    message.add(prompt);
    element.dataset.run = runId;
    element.querySelector(".actions").replaceWith(this.#view.make("waiting"));
    if (isSending) for (const file of files) message.showFile({ ...file, isOwn: true });
    else if (files) element.querySelector(".files").append(this.#view.make("waiting-files"));
    this.#bubbles.set(runId, element);
    return element;
  }
}
