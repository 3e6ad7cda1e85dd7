// The list of threads: paging, search, rename, download and delete.

import { whenSeen } from "./view.js";

const SEARCH_PAUSE_MS = 200;
const DAY_MS = 24 * 60 * 60 * 1000;

export class Sidebar {
  #chat;
  #options;
  #list;
  #search;
  /** The server's threads by id, or null until they have come. */
  #listed = null;
  #older = null;
  #latestRequest = 0;
  /** Why the list could not be loaded, if it could not. */
  #failure = null;
  /** What the list shows, as JSON, so that it is redrawn only when that changes. */
  #drawn = "";

  /** `options` has the `agent` to list, what is `unread`, `linkTo(id)`, and `choose(thread)`. */
  constructor(chat, options) {
    const { view, session, threads } = chat;
    this.#chat = chat;
    this.#options = options;
    this.#list = view.find(".threads ul");
    this.#search = view.find(".search input");
    let typing;
    this.#search.addEventListener("input", () => {
      this.#latestRequest++;
      this.#older = null; // It leads on in another list.
      clearTimeout(typing);
      typing = setTimeout(() => this.refresh(), SEARCH_PAUSE_MS);
    });
    this.#list.addEventListener("click", (event) => this.#clicked(event));
    this.#list.addEventListener("keydown", (event) => this.#pressed(event));
    view.root.addEventListener("click", ({ target }) => {
      if (!target.closest(".thread summary")) this.#closeMenu();
    });
    threads.addEventListener("change", () => this.#draw());
    options.unread.addEventListener("change", () => threads.current && this.#draw());
    options.unread.addEventListener("news", () => threads.current && this.refresh());
    threads.addEventListener("accepted", () => session.announceThreads());
    view.around(session, "threads", ({ detail }) => {
      if (detail !== this && threads.current) this.refresh();
    });
    // Another device may have changed it. A reader who has paged on is left where they are.
    view.around(document, "visibilitychange", () => {
      if (!document.hidden && threads.current && !view.find(".threads").scrollTop) this.refresh();
    });
    threads.addEventListener("gone", () => this.refresh());
    threads.addEventListener("frame", ({ detail }) => {
      if (detail.type === "title" || (detail.type === "ready" && this.#failure)) this.refresh();
      if (detail.type === "RUN_STARTED" && !this.#listed?.has(threads.current.id)) this.refresh();
      // A thread moves up as its run is stored.
      const hasEnded = detail.type === "RUN_FINISHED" || detail.type === "RUN_ERROR";
      if (hasEnded && this.#listed?.keys().next().value !== threads.current.id) this.refresh();
    });
    const more = () => (this.#failure || this.#older) && this.refresh(this.#older ?? "");
    whenSeen(view.find(".more"), () => this.#failure || more());
    view.on({
      more,
      rename: (button) => this.#rename(this.#threadOf(button)),
      delete: (button) => this.#delete(this.#threadOf(button)),
    });
  }

  clear() {
    this.#latestRequest++;
    this.#listed = this.#older = null;
    this.#failure = null;
    this.#search.value = "";
  }

  /** Load the newest threads, or those `before` a cursor. */
  async refresh(before = "") {
    const { api, session, threads } = this.#chat;
    if (!session.canChat) return;
    const request = ++this.#latestRequest;
    const query = { q: this.#search.value.trim(), before, agent: this.#options.agent };
    const { page, failure } = await api.threads(query).then(
      (page) => ({ page }),
      (failure) => ({ failure }),
    );
    if (request !== this.#latestRequest || !threads.current) return;
    this.#failure = failure;
    if (failure?.code === "invalid") this.#listed = null; // The search itself is at fault.
    if (!before) this.#older = null;
    if (page) {
      if (!before) this.#listed = new Map();
      for (const thread of page.threads) this.#listed.set(thread.id, thread);
      this.#older = page.older;
    }
    const listed = page?.threads.find(({ id }) => id === threads.current.id);
    threads.current.update(listed && { title: listed.title });
  }

  // A thread that the server has not heard of is listed too, or its words could not be reached.
  get #rows() {
    const { view, threads } = this.#chat;
    const unsent = threads.all.filter((thread) => thread.hasUnsent && thread !== threads.current);
    const local = unsent
      .filter(({ id, isNew }) => isNew && !this.#listed?.has(id))
      .map(({ id, draft, requests }) => {
        const { prompt, files } = requests[0]?.draft ?? draft;
        return {
          id,
          title: prompt.slice(0, 200).trim() || files[0]?.name,
          period: view.word("unsent"),
          isLocal: true,
        };
      });
    const listed = [...(this.#listed?.values() ?? [])].map((thread) => ({
      ...thread,
      period: this.#periodOf(new Date(thread.updatedAt)),
      note: [
        !view.root.host.dataset.subject && thread.subject,
        thread.match?.excerpt ?? (unsent.some(({ id }) => id === thread.id) && view.word("unsent")),
      ]
        .filter(Boolean)
        .join(" · "),
    }));
    return [...local.reverse(), ...listed];
  }

  #draw() {
    const { view, threads } = this.#chat;
    const rows = this.#rows;
    const drawn = JSON.stringify(rows);
    if (drawn !== this.#drawn) {
      this.#drawn = drawn;
      view.keepingFocus(this.#list, () => {
        const openId = this.#list.querySelector(".thread:has([open])")?.dataset.id;
        this.#list.replaceChildren();
        for (const [index, row] of rows.entries()) {
          if (row.period !== rows[index - 1]?.period) {
            this.#list.appendChild(view.make("period")).append(row.period);
          }
          this.#list.appendChild(this.#row(row)).querySelector("details").open = row.id === openId;
        }
      });
    }
    for (const row of this.#list.querySelectorAll(".thread")) {
      row.firstElementChild.ariaCurrent = row.dataset.id === threads.current.id ? "page" : null;
      row.querySelector(".unread").hidden = !this.#options.unread.ids.includes(row.dataset.id);
    }
    const isRefused = this.#failure?.code === "invalid";
    view.find(".more").hidden = !this.#older && (!this.#failure || isRefused);
    const none =
      this.#listed && !rows.length && (this.#search.value.trim() ? "no-matches" : "no-chats");
    const why = isRefused ? this.#failure.message : view.word(this.#failure ? "no-list" : none);
    view.setText(".nothing", why ?? "");
  }

  #row({ id, title, note, isLocal, allowDelete = true }) {
    const { view, api } = this.#chat;
    const row = view.make("thread");
    row.dataset.id = id;
    row.firstElementChild.href = this.#options.linkTo(id);
    row.querySelector("span").textContent = title || view.word("untitled");
    row.querySelector("small").textContent = note ?? "";
    for (const link of row.querySelectorAll("[data-format]")) {
      link.href = `${api.threadUrl(id)}download.${link.dataset.format}`;
    }
    for (const item of row.querySelectorAll(".menu > :not(.danger)"))
      item.hidden = Boolean(isLocal);
    row.querySelector('[data-action="delete"]').hidden = !allowDelete;
    return row;
  }

  #periodOf(moment) {
    const { view } = this.#chat;
    const days = Math.ceil((new Date().setHours(0, 0, 0, 0) - moment) / DAY_MS);
    if (days <= 7) return view.word(["today", "yesterday"][Math.max(days, 0)] ?? "this-week");
    return moment.toLocaleDateString(view.root.host.lang, { month: "long", year: "numeric" });
  }

  #threadOf(element) {
    return this.#rows.find(({ id }) => id === element.closest(".thread").dataset.id);
  }

  #clicked(event) {
    const link = event.target.closest(".thread > a");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    this.#options.choose(this.#threadOf(link));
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

  #rename({ id, title }) {
    const { view, api, threads } = this.#chat;
    this.#closeMenu();
    return view.ask("rename", title, async (text) => {
      const { title } = await api.rename(id, text);
      Object.assign(this.#listed?.get(id) ?? {}, { title });
      threads.current.update(id === threads.current.id && { title });
      this.#chat.session.announceThreads(this);
    });
  }

  async #delete({ id, title, isLocal }) {
    const { view, api, threads } = this.#chat;
    this.#closeMenu();
    const isDeleted = await view.ask("delete", title, async () => {
      await threads.remove(id, async () => {
        if (!isLocal) await api.remove(id);
        this.#listed?.delete(id);
        this.#chat.session.announceThreads(this);
      });
    });
    if (isDeleted) this.#search.focus();
  }
}
