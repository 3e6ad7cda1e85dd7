// The list of threads: paging, search, rename, download and delete.

import { whenSeen } from "./view.js";

const SEARCH_PAUSE_MS = 200;
const DAY_MS = 24 * 60 * 60 * 1000;

/** Dispatches "open", "deleted" and "title", with the thread in `detail`. */
export class Sidebar extends EventTarget {
  #chat;
  #list;
  #search;
  #threads = new Map();
  #older = null;
  #period = "";
  #latestRequest = 0;
  #current = "";

  constructor(chat) {
    super();
    const { view } = chat;
    this.#chat = chat;
    this.#list = view.find(".threads ul");
    this.#search = view.find(".search input");
    let typing;
    this.#search.addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(() => view.attempt(() => this.load()), SEARCH_PAUSE_MS);
    });
    this.#list.addEventListener("click", (event) => this.#clicked(event));
    this.#list.addEventListener("keydown", (event) => this.#pressed(event));
    view.root.addEventListener("click", ({ target }) => {
      if (!target.closest(".thread summary")) this.#closeMenu();
    });
    const more = () => this.#older && this.load(this.#older);
    whenSeen(view.find(".more"), () => view.attempt(more));
    view.on({
      more,
      rename: (button) => this.#rename(button.closest(".thread")),
      delete: (button) => this.#delete(button.closest(".thread")),
    });
  }

  set current(threadId) {
    this.#current = threadId;
    for (const row of this.#list.querySelectorAll(".thread")) this.#mark(row);
  }

  /** Show that the current thread was just used. */
  async touch() {
    if (this.#list.querySelector(".thread")?.dataset.id !== this.#current) await this.load();
  }

  async load(before = "") {
    const { view, api, agent } = this.#chat;
    const [request, q] = [++this.#latestRequest, this.#search.value.trim()];
    const { threads, older } = await api.threads({ q, before, agent });
    if (request !== this.#latestRequest) return;
    if (!before) {
      this.#list.replaceChildren();
      this.#threads.clear();
      this.#period = "";
    }
    for (const thread of threads) this.#add(thread);
    this.#older = older;
    view.find(".more").hidden = !older;
    const nothing = view.word(q ? "no-matches" : "no-chats");
    view.find(".nothing").textContent = this.#threads.size ? "" : nothing;
    this.#tell("title", this.#threads.get(this.#current));
  }

  #add(thread) {
    const { view, api, linkTo } = this.#chat;
    if (this.#threads.has(thread.id)) return;
    this.#threads.set(thread.id, thread);
    const period = this.#periodOf(new Date(thread.updatedAt));
    if (period !== this.#period) this.#list.appendChild(view.make("period")).append(period);
    this.#period = period;
    const row = this.#list.appendChild(view.make("thread"));
    row.dataset.id = thread.id;
    row.firstElementChild.href = linkTo(thread.id);
    row.querySelector("span").textContent = thread.title || view.word("untitled");
    for (const link of row.querySelectorAll("[data-format]")) {
      link.href = `${api.threadUrl(thread.id)}download.${link.dataset.format}`;
    }
    this.#mark(row);
  }

  #periodOf(moment) {
    const { view } = this.#chat;
    const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - moment) / DAY_MS);
    if (days <= 7) return view.word(["today", "yesterday"][Math.max(days, 0)] ?? "this-week");
    return moment.toLocaleDateString(view.root.host.lang, { month: "long", year: "numeric" });
  }

  #mark(row) {
    row.firstElementChild.ariaCurrent = row.dataset.id === this.#current ? "page" : null;
  }

  #clicked(event) {
    const link = event.target.closest(".thread > a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    this.#tell("open", this.#threads.get(link.parentElement.dataset.id));
  }

  #pressed(event) {
    if (event.key === "Escape" && this.#closeMenu()) event.stopPropagation();
  }

  #closeMenu() {
    const menu = this.#list.querySelector("details[open]");
    if (menu?.matches(":focus-within")) menu.firstElementChild.focus();
    menu?.removeAttribute("open");
    return menu;
  }

  async #rename(row) {
    const { view, api } = this.#chat;
    const thread = this.#threads.get(row.dataset.id);
    this.#closeMenu();
    const title = (await view.ask("rename", thread.title))?.trim();
    if (!title) return;
    Object.assign(thread, await api.rename(thread.id, title));
    row.querySelector("span").textContent = thread.title;
    this.#tell("title", thread);
  }

  async #delete(row) {
    const { view, api } = this.#chat;
    const thread = this.#threads.get(row.dataset.id);
    this.#closeMenu();
    if ((await view.ask("delete", thread.title)) === null) return;
    await api.remove(thread.id);
    this.#tell("deleted", thread);
    this.#search.focus();
    await this.load();
  }

  #tell(type, thread) {
    if (thread) this.dispatchEvent(new CustomEvent(type, { detail: thread }));
  }
}
