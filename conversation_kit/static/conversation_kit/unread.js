// Which threads have something that their owner has not seen, and telling the server when they have.

const POLL_MS = 15_000;
const ARRIVALS = ["ready", "RUN_FINISHED", "RUN_ERROR"];

const clock = new EventTarget();
setInterval(() => clock.dispatchEvent(new Event("tick")), POLL_MS);

/** Dispatches "change", and "news" when a thread has become unread. */
export class Unread extends EventTarget {
  /** The threads' ids, newest first. */
  ids = [];
  #chat;
  #agent;
  #isOpen;
  #isEndInView = false;
  /** The current thread, while it shows something that the server does not know to be seen. */
  #unseen = null;
  #latestRequest = 0;

  /** `agent` is the one whose threads count. `isOpen()` says whether the panel is. */
  constructor(chat, { agent, isOpen }) {
    super();
    const { session, threads, view } = chat;
    this.#chat = chat;
    this.#agent = agent;
    this.#isOpen = isOpen;
    threads.addEventListener("frame", ({ detail }) => {
      if (!ARRIVALS.includes(detail.type) || threads.current.isNew) return;
      this.#unseen = threads.current;
      if (!this.#look()) this.#refresh();
    });
    view.around(session, "enter", () => this.#refresh());
    view.around(session, "leave", () => this.#show([]));
    const update = () => {
      if (document.hidden) return;
      this.#look();
      this.#refresh();
    };
    view.around(document, "visibilitychange", update);
    view.around(window, "focus", update);
    view.around(clock, "tick", update);
    // The chat may lie far down its page, or be scrolled up.
    const observer = new IntersectionObserver((entries) => {
      this.#isEndInView = entries.at(-1).isIntersecting;
      this.#look();
    });
    observer.observe(view.find(".working"));
    this.#refresh();
  }

  get #isSeen() {
    return !document.hidden && this.#isOpen() && this.#isEndInView;
  }

  /** Mark the current thread as read if it is in view, and say whether it was. */
  #look() {
    const { current } = this.#chat.threads;
    if (!this.#isSeen || !current || current !== this.#unseen) return false;
    this.#unseen = null;
    current.markRead();
    if (this.ids.includes(current.id)) this.#show(this.ids.filter((id) => id !== current.id));
    return true;
  }

  async #refresh() {
    const { api, session, threads } = this.#chat;
    if (!session.canChat) return;
    const request = ++this.#latestRequest;
    const page = await api.threads({ unread: 1, agent: this.#agent }).catch(() => null);
    if (!page || request !== this.#latestRequest) return;
    // The server may not have heard yet that the one on screen is read.
    const onScreen = this.#isSeen && threads.current?.id;
    this.#show(page.threads.map(({ id }) => id).filter((id) => id !== onScreen));
  }

  #show(ids) {
    const hasNews = ids.some((id) => !this.ids.includes(id));
    this.#latestRequest++;
    this.ids = ids;
    for (const mark of this.#chat.view.root.querySelectorAll("button > .unread")) {
      mark.hidden = !ids.length;
    }
    this.dispatchEvent(new Event("change"));
    if (hasNews) this.dispatchEvent(new Event("news"));
  }
}
