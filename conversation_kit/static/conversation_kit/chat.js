// The <conversation-chat> element: it builds the parts, joins them, and is the host page's API.

import { Api } from "./api.js";
import { Bookmark } from "./bookmark.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { addMessageActions } from "./message-actions.js";
import { addNotices } from "./notices.js";
import { Options } from "./options.js";
import { PageContext } from "./page-context.js";
import { PageEvents } from "./page-events.js";
import { PageTools } from "./page-tools.js";
import { Panel } from "./panel.js";
import { Session } from "./session.js";
import { Sidebar } from "./sidebar.js";
import { Refused } from "./socket.js";
import { PersonalStorage } from "./storage.js";
import { tab } from "./tab.js";
import { Threads } from "./threads.js";
import { Unread } from "./unread.js";
import { Versions } from "./versions.js";
import { View } from "./view.js";

class ConversationChat extends HTMLElement {
  #built;
  #session;
  #threads;
  #bookmark;
  #panel;
  #view;
  #sidebar;
  #options;
  #unread;
  #pageContext;
  #pageTools;
  #context;
  /** Set from when the chat is first in view until it is taken off the page. */
  #running = null;

  // `tools` is a plain property. Like it, `context` may have been set before this module ran.
  constructor() {
    super();
    if (!Object.hasOwn(this, "context")) return;
    this.#context = this.context;
    delete this.context;
  }

  /** What goes with each prompt: an object, or a function that returns one. */
  get context() {
    return this.#context === undefined ? JSON.parse(this.dataset.context || "null") : this.#context;
  }

  set context(context) {
    this.#context = context;
    this.#pageContext?.draw();
  }

  /** The id of the current thread, or null until the chat has been opened. */
  get threadId() {
    return this.#threads?.current?.id ?? null;
  }

  async open() {
    await this.#built;
    this.#panel.open();
  }

  async close() {
    await this.#built;
    this.#panel.close();
  }

  async newChat() {
    await this.open();
    await this.#session.entered();
    this.#go(null);
  }

  /** Resolves to the run's id once the server has the prompt. The visitor's draft stays. */
  async send(prompt) {
    if (typeof prompt !== "string") throw new TypeError("send() takes the prompt as a string.");
    await this.open();
    await this.#session.entered();
    return this.#threads.current.ask({ prompt, files: [] });
  }

  async connectedCallback() {
    this.#built ??= this.#build();
    await this.#built;
    if (!this.isConnected) return;
    this.#view.listenAround(true);
    if (this.#panel.isOpen) this.#start();
    // Even a closed chat has to notice that what is stored is somebody else's.
    else if (!PersonalStorage.isEmpty) this.#session.follow();
  }

  disconnectedCallback() {
    this.#running?.abort();
    this.#running = null;
    this.#threads?.close();
    this.#view?.listenAround(false);
  }

  get #mode() {
    return this.getAttribute("mode");
  }

  // The corner and the full page go by one name, so a visitor takes their thread between them.
  get #storageName() {
    const nameOf = (chat) => {
      const { agent, subject } = chat.dataset;
      const place = chat.matches('[mode="inline"]') ? "inline" : "site";
      return queryString({ agent: agent || "default", subject, place }).toString();
    };
    const alike = [...document.querySelectorAll(this.localName)].filter(
      (chat) => nameOf(chat) === nameOf(this),
    );
    return `${nameOf(this)}:${alike.indexOf(this)}`;
  }

  async #build() {
    const root = this.attachShadow({ mode: "open" });
    root.append(document.importNode(this.querySelector("template").content, true));
    await Promise.all([...root.querySelectorAll('link[rel="stylesheet"]')].map(loaded));
    this.toggleAttribute("ready", true);
    // Only now: a library that swaps the page's content adds this chat before it removes the last.
    const name = this.#storageName;

    const { url, agent, subject, thread: given, maxFiles, maxFileBytes } = this.dataset;
    const query = (values) => queryString({ agent, subject, ...values });
    const socketUrl = (id) =>
      `${this.dataset.socketUrl}${id}/?${query({ html: 1, language: this.lang })}`;
    const isPage = this.#mode === "page";
    const session = Session.at(`${url}session/`);
    const threads = new Threads({ session, name, socketUrl, complete: (f) => this.#complete(f) });
    const view = new View(root, () => threads.current);
    const chat = { view, session, threads, api: new Api(url, session, query) };

    this.#session = session;
    this.#threads = threads;
    this.#bookmark = new Bookmark({
      session,
      name,
      isPage,
      given,
      about: { agent: agent || "default", subject },
    });
    this.#panel = new Panel(view, name, (byLauncher) => this.#opened(byLauncher));
    this.#view = view;
    this.#options = new Options(chat, agent || "default");
    this.#pageContext = new PageContext(chat, this.#options);
    this.#pageTools = new PageTools(chat, this.#options);
    const composer = new Composer(chat, { files: +maxFiles, bytes: +maxFileBytes });
    const conversation = new Conversation(chat, { isPage });
    // Only the full page lists every agent's threads.
    const listed = agent || (isPage && !subject ? "" : "default");
    this.#unread = new Unread(chat, { agent: listed, isOpen: () => this.#panel.isOpen });
    this.#sidebar = new Sidebar(chat, {
      agent: listed,
      unread: this.#unread,
      linkTo: (id) => `${url}?${query({ thread: id })}`,
      choose: ({ id, match }) => {
        this.#go(id);
        if (match) view.attempt(() => conversation.showMatch(match));
      },
    });
    new Versions(chat);
    new PageEvents(chat);
    addNotices(chat);
    addMessageActions(chat, composer);
    view.on({ new: () => this.#go(null) });
    threads.addEventListener("change", () => this.#bookmark.save(threads.current));
  }

  #complete(frame) {
    tab.set(`asked ${frame.runId}`, true);
    return {
      ...frame,
      tools: this.#pageTools.offered,
      // Without them, the server goes on with those of the question.
      model: frame.resume || frame.results ? undefined : this.#options.model,
      context: "prompt" in frame && !frame.contextOf ? this.#pageContext.read() : undefined,
    };
  }

  #opened(byLauncher) {
    const { ids } = this.#unread;
    this.#start();
    if (byLauncher && ids.length && !ids.includes(this.threadId)) this.#go(ids[0]);
  }

  #start() {
    if (this.#running) return;
    this.#running = new AbortController();
    const { signal } = this.#running;
    const listeners = {
      enter: () => this.#enter(),
      leave: () => this.#clear(),
      "sign-out": () => {
        for (const thread of this.#threads.all) thread.takeBack(new Refused("signed-out"));
      },
    };
    for (const entry of Object.entries(listeners))
      this.#session.addEventListener(...entry, { signal });
    if (this.#mode === "page") {
      addEventListener("popstate", () => this.#threads.open(this.#bookmark.read()), { signal });
      this.#view.focusComposer();
    }
    if (this.#session.storage) this.#enter();
    else this.#clear();
    this.#session.follow();
  }

  #enter() {
    this.#threads.resume(this.#bookmark.read());
    this.#sidebar.refresh();
    this.#options.refresh();
  }

  #clear() {
    this.#threads.close();
    this.#sidebar.clear();
    this.#options.clear();
    this.#view.clear();
    this.#threads.open(this.#bookmark.read());
  }

  #go(id) {
    const { current } = this.#threads;
    if (id ? id !== current.id : !current.isUnused) this.#bookmark.startEntry();
    this.#threads.open(id);
    this.#panel.uncover();
    this.#view.focusComposer();
  }
}

function queryString(values) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value));
}

function loaded(link) {
  return new Promise((resolve) => {
    link.onload = link.onerror = resolve;
  });
}

customElements.define("conversation-chat", ConversationChat);
