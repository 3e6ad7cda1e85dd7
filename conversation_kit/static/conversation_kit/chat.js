// The <conversation-chat> element: it builds the parts, and knows which thread is open.

import { Api } from "./api.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { Frame } from "./frame.js";
import { Memory } from "./memory.js";
import { addMessageActions } from "./message-actions.js";
import { Scroller } from "./scroller.js";
import { Sidebar } from "./sidebar.js";
import { Refused } from "./socket.js";
import { View, whenSeen } from "./view.js";

const THREAD_ID = /^[\w-]{1,128}$/;
const RETRY_MS = 3000;

class ConversationChat extends HTMLElement {
  #chat;
  #frame;
  #sidebar;
  #conversation;
  #started = false;
  #names;

  async connectedCallback() {
    if (this.shadowRoot) {
      if (this.#conversation) this.#open(this.#remembered);
      return;
    }
    const root = this.attachShadow({ mode: "open" });
    root.append(document.importNode(this.querySelector("template").content, true));
    await Promise.all([...root.querySelectorAll('link[rel="stylesheet"]')].map(loaded));
    this.toggleAttribute("ready", true);
    const view = new View(root);
    const api = new Api(this.dataset.url);
    const limits = { files: +this.dataset.maxFiles, bytes: +this.dataset.maxFileBytes };
    this.#chat = {
      view,
      api,
      agent: this.dataset.agent,
      composer: new Composer(view, api, limits),
      scroller: new Scroller(view),
      linkTo: (id) => `${api.base}?${this.#query({ thread: id })}`,
      socketUrl: (id) =>
        `${this.dataset.socketUrl}${id}/?${this.#query({ html: 1, language: this.lang })}`,
    };
    this.#names = { heading: view.find("#title").textContent, document: document.title };
    this.#frame = new Frame(view, () => this.#show());
  }

  disconnectedCallback() {
    this.#conversation?.close();
  }

  get #isPage() {
    return this.getAttribute("mode") === "page";
  }

  #query(parameters) {
    const { agent } = this.dataset;
    return new URLSearchParams(agent ? { ...parameters, agent } : parameters);
  }

  #show() {
    if (this.getAttribute("mode") !== "inline") this.#chat.composer.focus();
    if (!this.#started) this.#start();
    this.#started = true;
  }

  async #start() {
    const { view, api } = this.#chat;
    try {
      this.#chat.memory = new Memory(await api.signIn());
    } catch (error) {
      view.complain(error);
      if (error.code !== "signed-out") setTimeout(() => this.#start(), RETRY_MS);
      return;
    }
    this.#sidebar = new Sidebar(this.#chat);
    this.#sidebar.addEventListener("open", ({ detail }) => this.#go(detail.id));
    this.#sidebar.addEventListener("deleted", ({ detail }) => this.#deleted(detail.id));
    this.#sidebar.addEventListener("title", ({ detail }) => {
      if (detail.id === this.#conversation.id) this.#name(detail.title);
    });
    view.on({ new: () => this.#go(null) });
    addMessageActions(this.#chat, () => this.#conversation.id);
    whenSeen(view.find(".older"), () => view.attempt(() => this.#conversation.loadOlder()));
    if (this.#isPage) window.addEventListener("popstate", () => this.#open(this.#remembered));
    this.#carryingDraft(() => this.#open(this.#remembered));
    await view.attempt(() => this.#sidebar.load());
  }

  // The full page keeps its thread in the URL. A widget leaves its host's URL alone.
  get #remembered() {
    const id = this.#isPage
      ? new URLSearchParams(location.search).get("thread")
      : this.#chat.memory.get(`thread:${this.dataset.agent}`);
    return id && THREAD_ID.test(id) ? id : null;
  }

  #remember(id, how = "replaceState") {
    if (!this.#isPage) return this.#chat.memory.set(`thread:${this.dataset.agent}`, id);
    const url = new URL(location);
    if (id) url.searchParams.set("thread", id);
    else url.searchParams.delete("thread");
    if (url.href !== location.href) history[how](null, "", url);
  }

  #go(id) {
    this.#remember(id, "pushState");
    this.#open(id);
    this.#frame.uncover();
    this.#chat.composer.focus();
  }

  #open(id) {
    const { view } = this.#chat;
    this.#conversation?.close();
    view.complain(null);
    const conversation = new Conversation(this.#chat, id);
    conversation.addEventListener("used", () => this.#remember(conversation.id));
    conversation.addEventListener("title", ({ detail }) => this.#name(detail));
    conversation.addEventListener("started", () => this.#sidebar.touch().catch(() => {}));
    conversation.addEventListener("gone", () => this.#lost(conversation));
    this.#conversation = conversation;
    this.#sidebar.current = conversation.id;
    this.#name("");
  }

  #deleted(id) {
    if (id === this.#conversation.id) {
      this.#remember(null);
      this.#open(null);
    }
    this.#chat.view.complain(null); // Its socket may have been closed first.
    this.#chat.memory.set(`draft:${id}`, null);
    this.#chat.memory.set(`sent:${id}`, null);
  }

  #lost(conversation) {
    if (conversation !== this.#conversation) return;
    this.#carryingDraft(() => this.#deleted(conversation.id));
    this.#chat.view.complain(new Refused("gone"));
    this.#sidebar.load().catch(() => {});
  }

  #carryingDraft(changeThread) {
    const { composer } = this.#chat;
    const { draft } = composer;
    changeThread();
    for (const { prompt, files } of draft.aside ? [draft, draft.aside] : [draft]) {
      if (prompt.trim() || files.length) composer.restore({ prompt, files });
    }
  }

  #name(title) {
    this.#chat.view.find("#title").textContent = title || this.#names.heading;
    if (this.#isPage) document.title = title || this.#names.document;
  }
}

function loaded(link) {
  return new Promise((resolve) => {
    link.onload = link.onerror = resolve;
  });
}

customElements.define("conversation-chat", ConversationChat);
