// The current thread on screen: its messages, what is on its way, and the buttons that start runs.

import { onCardPrompt } from "./activities.js";
import { Approvals } from "./approvals.js";
import { markWords } from "./marks.js";
import { Message } from "./message.js";
import { PendingPrompts } from "./pending-prompts.js";
import { Scroller } from "./scroller.js";
import { Transcript } from "./transcript.js";
import { oncePerDoubleTap, whenSeen } from "./view.js";

const SLOW_MS = 10_000;

export class Conversation {
  #view;
  #api;
  #threads;
  #scroller;
  #approvals;
  #defaultTitles;
  #transcript;
  /** The newest page, while its HTML is still arriving. */
  #page = null;
  #loadingOlder = null;
  /** What a search found in a thread that is not drawn yet. */
  #match = null;
  /** The answer as it was read out. A redraw may show that the agent withdrew it. */
  #announced = null;
  #slowTimer;
  #isSlow = false;

  constructor({ view, api, threads, session }, { isPage }) {
    this.#view = view;
    this.#api = api;
    this.#threads = threads;
    this.#scroller = new Scroller(view);
    this.#defaultTitles = { bar: view.find("#title").textContent, tab: isPage && document.title };
    this.#approvals = new Approvals({ view, api, threads, session }, () => {
      view.focusComposer();
      this.#scroller.follow();
    });
    threads.addEventListener("open", () => this.#reset());
    threads.addEventListener("change", () => this.#draw());
    threads.addEventListener("frame", ({ detail }) => this.#receive(detail));
    new PendingPrompts({ view, api, threads }, () => this.#scroller.follow());
    whenSeen(view.find(".older"), () => view.attempt(() => this.#loadOlder()));
    onCardPrompt(view.find(".messages"), (prompt) => view.attempt(() => this.#choose(prompt)));
    view.on({
      regenerate: (button) => this.#regenerate(button),
      "ask-again": oncePerDoubleTap((button) => this.#askAgain(button.closest(".ending"))),
      continue: () => this.#continue(),
      older: () => this.#loadOlder(),
    });
  }

  /** Scroll to the message that a search found, and mark the words. */
  async showMatch(match) {
    const transcript = this.#transcript;
    this.#match = transcript.isDrawn ? null : match;
    if (!transcript.isDrawn) return;
    const element = await this.#findInPages(() => transcript.elementOf(match.messageId));
    if (element) this.#scroller.reveal(markWords(element, match.words));
  }

  #reset() {
    this.#transcript = new Transcript(this.#view, this.#api, this.#threads.current.id, {
      approvals: this.#approvals,
    });
    this.#page = this.#loadingOlder = this.#match = this.#announced = null;
    this.#view.find(".older").hidden = true;
    this.#scroller.follow();
    this.#noteProgress();
  }

  #loadOlder() {
    const transcript = this.#transcript;
    const before = transcript.older;
    if (!before) return;
    const show = (page) => {
      if (transcript !== this.#transcript || before !== transcript.older) return;
      this.#scroller.keepingBottom(() => {
        transcript.prepend(page);
        this.#view.find(".older").hidden = !page.older;
      });
    };
    this.#loadingOlder ??= this.#api
      .messages(this.#threads.current.id, before)
      .then(show)
      .finally(() => {
        if (transcript === this.#transcript) this.#loadingOlder = null;
      });
    return this.#loadingOlder;
  }

  /** Load earlier pages until something is found, there are no more, or the thread is left. */
  async #findInPages(find) {
    const transcript = this.#transcript;
    while (transcript === this.#transcript) {
      const found = find();
      if (found || !transcript.older) return found;
      await this.#loadOlder();
    }
  }

  async #regenerate(button) {
    this.#view.focusComposer();
    const prompt = await this.#findInPages(() => this.#transcript.lastPrompt);
    if (prompt && button.isConnected) this.#threads.current.regenerate(prompt.id);
    this.#scroller.follow();
  }

  // Where a retry would take later messages with it, the question is put once more, at the end.
  async #askAgain(ending) {
    const isAbove = (row) => row.compareDocumentPosition(ending) & Node.DOCUMENT_POSITION_FOLLOWING;
    const find = () =>
      [...this.#view.find(".messages").querySelectorAll(".user")].findLast(isAbove);
    const question = await this.#findInPages(find);
    if (!question) return;
    const { id, text } = Message.containing(question);
    this.#choose(text || this.#view.word("again"), id);
  }

  #continue() {
    const thread = this.#threads.current;
    this.#view.focusComposer();
    if (thread.activity === "idle") thread.ask({ prompt: this.#view.word("continue"), files: [] });
  }

  #choose(prompt, contextOf) {
    this.#view.focusComposer();
    this.#threads.current.ask({ prompt, files: [], contextOf });
  }

  #receive(frame) {
    if (frame.type === "thread") this.#page = { ...frame, html: {} };
    else if (!this.#page) this.#transcript.keepingFocus(() => this.#follow(frame));
    else if (frame.type === "ready") {
      Object.assign(this.#page, { ratings: frame.ratings, comments: frame.comments });
      // A live run's question comes with its start, and must not vanish until then.
      if (!(frame.live && this.#transcript.isDrawn)) this.#redraw(this.#page);
    } else if (frame.type === "RUN_STARTED") {
      this.#redraw(this.#page);
      this.#receive(frame);
    } else if (frame.type === "html") {
      this.#page.html[frame.messageId] = (this.#page.html[frame.messageId] ?? "") + frame.html;
    }
  }

  #redraw(page) {
    const transcript = this.#transcript;
    this.#page = null;
    this.#scroller.keepingTop(() => {
      transcript.keepingFocus(() => transcript.redraw(page));
      this.#view.find(".older").hidden = !transcript.older;
      this.#draw();
    });
    if ((this.#announced ?? transcript.lastAnswer) !== transcript.lastAnswer)
      this.#announceAnswer();
    this.#announced = null;
    if (this.#match) this.#view.attempt(() => this.showMatch(this.#match));
  }

  #follow(event) {
    const view = this.#view;
    if (!/^[A-Z]|^html$/.test(event.type)) return;
    this.#transcript.apply(event);
    this.#noteProgress();
    if (event.type === "RUN_STARTED") {
      this.#announced = null;
      if (!this.#threads.current.state.isWithPerson) view.announce(view.word("answering"));
    } else if (event.type.startsWith("RUN_") && !event.willRetry) this.#announceAnswer();
  }

  #announceAnswer() {
    const notice = this.#view.find(
      ".messages > .ending:last-child span, .messages > :not([data-later]) .approval p",
    );
    this.#announced = this.#transcript.lastAnswer;
    this.#view.announce(`${this.#announced}\n${notice?.textContent ?? ""}`.trim());
  }

  #noteProgress() {
    const setSlow = (isSlow) => {
      this.#isSlow = isSlow;
      if (this.#threads.current) this.#drawActivity();
    };
    if (this.#isSlow) setSlow(false);
    clearTimeout(this.#slowTimer);
    this.#slowTimer = setTimeout(() => setSlow(true), SLOW_MS);
  }

  #draw() {
    const { title, activity, isNew } = this.#threads.current;
    const area = this.#view.find(".conversation");
    area.toggleAttribute("data-busy", activity !== "idle");
    area.toggleAttribute("data-empty", activity === "idle" && isNew);
    this.#view.find("#title").textContent = title || this.#defaultTitles.bar;
    if (this.#defaultTitles.tab) document.title = title || this.#defaultTitles.tab;
    this.#drawActivity();
  }

  #drawActivity() {
    const { activity, connection } = this.#threads.current;
    const isSlow = activity === "answering" && this.#isSlow;
    const isOffline = connection === "reconnecting";
    const name = isOffline ? `${activity}-offline` : isSlow ? "slow" : activity;
    this.#view.setText(".working", this.#view.word(`activity-${name}`) ?? "");
  }
}
