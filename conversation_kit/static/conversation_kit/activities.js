// What tools show besides their results: cards and downloads under their calls, and sources.

import { fragmentOf } from "./prose.js";
import { isLinkable, Sources } from "./sources.js";
import { oncePerDoubleTap } from "./view.js";

export class Activities {
  #view;
  #sources;
  /** For each card whose HTML is still arriving, its element and the pieces so far. */
  #arriving = new Map();

  constructor(view, list) {
    this.#view = view;
    this.#sources = new Sources(view, list);
  }

  /** Show one under `row`, which is its call's or else the last. A live card's HTML follows. */
  show({ id, activityType, content }, row, html) {
    if (activityType === "conversation_kit.source") return this.#sources.add(row, content);
    if (activityType === "conversation_kit.card") this.#place(this.#card(id, html), id, row);
    if (activityType === "conversation_kit.download") this.#place(this.#download(content), id, row);
  }

  /** Apply an "html" frame. */
  patch({ messageId, html, more }) {
    const card = this.#arriving.get(messageId);
    if (!card) return;
    card.html += html;
    if (more) return;
    this.#arriving.delete(messageId);
    card.element.shadowRoot.append(fragmentOf(card.html));
    card.element.hidden = false;
  }

  /** Put each turn's sources under its answer. */
  listSources() {
    this.#sources.list();
  }

  #place(element, id, row) {
    element.dataset.id = id;
    let last = row;
    while (last.nextElementSibling?.matches(".activity")) last = last.nextElementSibling;
    last.after(element);
  }

  // In a shadow root, so that the site's classes and styles and the chat's keep apart.
  #card(messageId, html) {
    const element = this.#view.make("card");
    element.attachShadow({ mode: "open" }).append(...element.children);
    this.#arriving.set(messageId, { element, html: "" });
    if (html !== undefined) this.patch({ messageId, html });
    return element;
  }

  #download({ name, url }) {
    const element = this.#view.make("download");
    element.querySelector("span").textContent = name;
    if (isLinkable(url)) {
      element.querySelector("a").href = url;
      element.querySelector("small").remove();
    }
    return element;
  }
}

/** Call back with the prompt of each button that is pressed in a card. */
export function onCardPrompt(list, send) {
  const sendOnce = oncePerDoubleTap(send);
  list.addEventListener("click", (event) => {
    const prompt = event.composedPath()[0].closest("button[data-prompt]")?.dataset.prompt;
    if (!prompt?.trim()) return;
    event.preventDefault();
    sendOnce(prompt);
  });
}
