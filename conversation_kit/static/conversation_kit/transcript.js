// The messages on screen, drawn from stored pages and from a run's events.

import { Activities } from "./activities.js";
import { filesIn } from "./files.js";
import { Message } from "./message.js";
import { ToolCard } from "./tool-card.js";
import { keyOf } from "./view.js";

export class Transcript {
  #view;
  #api;
  #threadId;
  #list;
  #activities;
  #approvals;
  #messages = new Map();
  /** The newest card for each call id. Models reuse them. */
  #cards = new Map();
  /** Results and activities whose calls are on a page that is not loaded yet. */
  #strays = [];
  /** What the assistant has said in the latest run. */
  #said = [];
  /** The cursor of the page before those on screen. */
  older = null;
  isDrawn = false;
  /** The ids of what the reader has unfolded, which stays so through a redraw. */
  #unfolded = new Set();

  constructor(view, api, threadId, { approvals, list = view.find(".messages") }) {
    this.#approvals = approvals;
    this.#view = view;
    this.#api = api;
    this.#threadId = threadId;
    this.#list = list;
    this.#activities = new Activities(view, this.#list);
    this.#list.replaceChildren();
  }

  get lastPrompt() {
    const element = [...this.#list.children].findLast((child) => child.matches(".user"));
    return element && Message.containing(element);
  }

  get lastAnswer() {
    // biome-ignore lint/performance/useDomNodeTextContent: blocks and cells must not run together.
    return this.#said.map((message) => message.words.innerText).join("\n");
  }

  /** The cards of the calls that the chat has gone on from, oldest first. */
  get #setAside() {
    return [...this.#list.querySelectorAll(":scope > [data-later]")].map(ToolCard.of);
  }

  /** Draw the newest page. Earlier ones stay, if they still lead up to it. */
  redraw(page) {
    const first = [...this.#list.children].find((e) => e.dataset.id === page.messages[0]?.id);
    const unfolded = [...this.#list.children].filter((row) => row.matches("[open], :has([open])"));
    this.#unfolded = new Set(unfolded.map(keyOf));
    this.isDrawn = true;
    this.#cards.clear();
    this.#messages.clear();
    if (first && page.older) {
      while (first.nextSibling) first.nextSibling.remove();
      first.remove();
    } else {
      this.#list.replaceChildren();
      this.older = page.older;
      this.#strays = [];
    }
    this.#list.append(this.#drawn(page, this.#cards));
    for (const card of this.#setAside) card.enter("later");
    this.#pause(page.interrupts);
    this.#activities.listSources();
    const answers = this.#list.querySelectorAll(":scope > .assistant:not(:has(~ .user))");
    this.#said = [...answers].map(Message.containing);
  }

  prepend(page) {
    const [cards, strays] = [new Map(), this.#strays];
    this.#strays = [];
    const messages = [...page.messages, ...strays];
    this.#list.prepend(this.#drawn({ ...page, messages }, cards));
    for (const [id, card] of cards) if (!this.#cards.has(id)) this.#cards.set(id, card);
    this.#activities.listSources();
    this.older = page.older;
  }

  elementOf(id) {
    return [...this.#list.children].findLast((element) => element.dataset.id === id);
  }

  keepingFocus(change) {
    this.#view.keepingFocus(this.#list, change);
  }

  apply(event) {
    const message = this.#messages.get(event.messageId);
    const card = this.#cards.get(event.toolCallId);
    switch (event.type) {
      case "RUN_STARTED":
        return this.#start(event.input.messages);
      case "TEXT_MESSAGE_START":
      case "REASONING_MESSAGE_START":
        return this.#begin(event);
      case "TEXT_MESSAGE_CONTENT":
      case "REASONING_MESSAGE_CONTENT":
        return message.add(event.delta);
      case "html":
        return (message?.prose ?? this.#activities).patch(event);
      case "ACTIVITY_SNAPSHOT":
        return this.#activity({ ...event, id: event.messageId });
      case "TOOL_CALL_START": {
        const started = this.#card(event.toolCallId, event.toolCallName);
        started.message = { id: event.parentMessageId };
        return this.#list.append(started.element);
      }
      case "TOOL_CALL_ARGS":
        card.argumentsText += event.delta;
        return;
      case "TOOL_CALL_END":
        return card.showArguments();
      case "TOOL_CALL_RESULT":
        return card && this.#result(card, event);
      case "RUN_FINISHED":
        return this.#finish(event.outcome.interrupts ?? [], {
          ending: event.outcome.type === "cancelled" ? "stopped" : event.metadata?.ending,
        });
      case "RUN_ERROR":
        if (event.willRetry) return; // The thread is drawn again, without the abandoned words.
        return this.#finish([], {
          ending: event.code === "interrupted" ? "interrupted" : "failed",
          message: event.message,
        });
    }
  }

  #start(prompts) {
    this.#said = [];
    for (const card of this.#setAside) {
      if (!card.message.id)
        card.element.remove(); // It only stood in for one.
      else if (card.decision) card.enter("later");
    }
    for (const card of this.#cards.values()) {
      if (!card.settled && !(card.waitsForStaff && prompts.length)) card.enter("running");
    }
    this.#list.append(...prompts.map((prompt) => this.#message(prompt).element));
  }

  #begin({ messageId: id, role, name, metadata }) {
    const message = new Message(this.#view, id, role, metadata?.post && { name });
    this.#identify(message.element, id);
    this.#messages.set(id, message);
    if (role === "assistant") this.#said.push(message);
    this.#list.append(message.element);
  }

  #result(card, { messageId, content, metadata }) {
    card.settle(content, metadata.outcome, metadata);
    if (!metadata.output || metadata.outcome !== "success") return;
    const output = this.#output(card);
    this.#identify(this.#list.appendChild(output.element), messageId);
    this.#said.push(output);
  }

  /** A structured output shows on its card. This is an answer without words, for the buttons. */
  #output(card) {
    const message = new Message(this.#view, card.message.id, "assistant");
    message.text = card.argumentsText;
    message.showFeedback(card.message.feedback);
    return message;
  }

  #activity(activity) {
    const card = this.#cards.get(activity.content.toolCallId);
    if (activity.activityType === "conversation_kit.progress") card?.note(activity.content.text);
    else this.#activities.show(activity, card?.element ?? this.#list.lastElementChild);
  }

  #finish(interrupts, how) {
    for (const { element } of this.#said) element.querySelector(".actions").hidden = false;
    this.#messages.clear();
    this.#pause(interrupts);
    this.#activities.listSources();
    if (how.ending) this.#list.append(this.#ending(how));
  }

  #pause(interrupts) {
    for (const card of this.#cards.values()) if (!card.settled) card.enter("waiting");
    const unsettled = [...this.#cards.values()].filter((card) => !card.settled);
    for (const interrupt of interrupts) {
      const card = interrupt.metadata.setAside
        ? this.#setAside.find((other) => other.matches(interrupt))
        : unsettled.find(({ element }) => element.dataset.call === interrupt.toolCallId);
      (card ?? this.#standIn(interrupt)).ask(interrupt);
    }
  }

  /** A card for a call that is private, or on an earlier page. */
  #standIn({ toolCallId, metadata: { toolName, setAside, arguments: values = {} } }) {
    const card = this.#card(toolCallId, toolName, setAside ? new Map() : this.#cards);
    card.argumentsText = JSON.stringify(values);
    card.showArguments();
    if (setAside) card.settle(undefined, "later");
    this.#list.append(card.element);
    return card;
  }

  #drawn({ messages, html, ratings = {}, comments = {} }, cards) {
    const fragment = new DocumentFragment();
    for (const stored of messages) {
      const { id, metadata = {} } = stored;
      if (stored.role === "activity") {
        const call = stored.content.toolCallId;
        const row = call ? cards.get(call)?.element : fragment.lastElementChild;
        if (row) this.#activities.show(stored, row, html[id] ?? stored.html);
        else this.#strays.push({ html: html[id], ...stored });
        continue;
      }
      const feedback = { rating: ratings[id], comment: comments[id] };
      const element = this.#stored(stored, cards, html[id], feedback);
      if (element) this.#identify(fragment.appendChild(element), id);
      const row = element ?? cards.get(stored.toolCallId)?.element;
      for (const note of row ? (metadata.notes ?? []) : []) this.#note(row, note);
      if (metadata.ending) fragment.append(this.#ending(metadata));
    }
    return fragment;
  }

  #stored(stored, cards, html, feedback) {
    const url = this.#api.messageUrl(this.#threadId, stored.id);
    if (stored.role === "tool") {
      const card = cards.get(stored.toolCallId);
      if (card) card.settle(stored.content, stored.error ?? "success", stored.metadata);
      else this.#strays.push({ ...stored, metadata: { ...stored.metadata, ending: "" } });
      for (const file of filesIn(stored.metadata?.files ?? [], this.#api, url)) {
        card?.showFile(file);
      }
      const isOutput = card && stored.metadata?.output && !stored.error;
      return isOutput ? this.#withButtons(this.#output(card)) : null;
    }
    if (stored.toolCalls) {
      const [call] = stored.toolCalls;
      const card = this.#card(call.id, call.function.name, cards);
      card.message = { id: stored.id, feedback };
      card.argumentsText = call.function.arguments;
      card.showArguments();
      return card.element;
    }
    const message = this.#message(stored, url);
    message.prose?.patch({ html });
    message.showFeedback(feedback);
    return this.#withButtons(message);
  }

  #withButtons({ element }) {
    element.querySelector(".actions")?.removeAttribute("hidden");
    return element;
  }

  #message({ id, role, name, content, metadata = {} }, url) {
    const message = new Message(this.#view, id, role, metadata.post && { name });
    const parts = Array.isArray(content) ? content : [{ text: content }];
    this.#identify(message.element, id);
    message.add(parts.map((part) => part.text ?? "").join(""));
    const files = metadata.files ?? parts.filter((part) => part.source);
    for (const file of filesIn(files, this.#api, url)) message.showFile(file);
    if (metadata.clipped && url) {
      message.words.after(Object.assign(this.#view.make("clipped"), { href: `${url}text/` }));
    }
    return message;
  }

  #card(id, name, cards = this.#cards) {
    const card = new ToolCard(this.#view, name, this.#approvals);
    cards.set(id, card);
    card.element.dataset.call = id;
    this.#identify(card.element, id);
    return card;
  }

  #identify(element, id) {
    element.dataset.id = id;
    const details = element.closest("details") ?? element.querySelector("details");
    if (details && this.#unfolded.has(keyOf(element))) details.open = true;
  }

  /** Say what the model was not sent. Inside the row, since rows are styled by their neighbours. */
  #note(row, { code, message }) {
    const note = Object.assign(document.createElement("p"), { className: "model-note" });
    Object.assign(note, { textContent: message, dir: "auto" }).dataset.code = code;
    if (code === "summarized") row.prepend(note);
    else row.insertBefore(note, row.querySelector(":scope > .actions"));
  }

  #ending({ ending: kind, message }) {
    const element = this.#view.make("ending");
    Object.assign(element.dataset, { id: "ending", kind });
    element.querySelector("span").textContent = message ?? this.#view.word(`ending-${kind}`);
    return element;
  }
}
