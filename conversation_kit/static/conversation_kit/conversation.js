// The current thread on screen: its messages, what is on its way, and the buttons that start runs.

import { onCardPrompt } from "./activities.js";
import { markWords } from "./marks.js";
import { PendingPrompts } from "./pending-prompts.js";
import { Scroller } from "./scroller.js";
import { Transcript } from "./transcript.js";
import { whenSeen } from "./view.js";

const SLOW_MS = 10_000;

export class Conversation {
  #view;
  #api;
  #threads;
  #scroller;
  #defaultTitles;
  #transcript;
  /** The newest page, while its HTML is still arriving. */
  #page = null;
  #loadingOlder = null;
  /** What a search found in a thread that is not drawn yet. */
  #match = null;
  #runError = null;
  /** The answer as it was read out. A redraw may show that the agent withdrew it. */
  #announced = null;
  #slowTimer;
  #isSlow = false;

  constructor({ view, api, threads }, { isPage }) {
    this.#view = view;
    this.#api = api;
    this.#threads = threads;
    this.#scroller = new Scroller(view);
    this.#defaultTitles = { bar: view.find("#title").textContent, tab: isPage && document.title };
    threads.addEventListener("open", () => this.#reset());
    threads.addEventListener("change", () => this.#draw());
    threads.addEventListener("frame", ({ detail }) => this.#receive(detail));
    new PendingPrompts({ view, threads }, () => this.#scroller.follow());
    whenSeen(view.find(".older"), () => view.attempt(() => this.#loadOlder()));
    onCardPrompt(view.find(".messages"), (prompt) => view.attempt(() => this.#choose(prompt)));
    view.on({
      approve: (button) => this.#decide(button, true),
      deny: (button) => this.#decide(button, false),
      regenerate: (button) => this.#regenerate(button),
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
    this.#transcript = new Transcript(this.#view, this.#api, this.#threads.current.id);
    this.#page = this.#loadingOlder = this.#match = this.#runError = this.#announced = null;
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

  #continue() {
    const thread = this.#threads.current;
    this.#view.focusComposer();
    if (thread.activity === "idle") thread.ask({ prompt: this.#view.word("continue"), files: [] });
  }

  #choose(prompt) {
    this.#view.focusComposer();
    this.#threads.current.ask({ prompt, files: [] });
  }

  #decide(button, approved) {
    this.#view.focusComposer();
    this.#threads.current.decide(button.closest(".approval").dataset.interrupt, approved);
    this.#scroller.follow();
  }

  #receive(frame) {
    if (frame.type === "thread") this.#page = { ...frame, html: {} };
    else if (!this.#page) this.#transcript.keepingFocus(() => this.#follow(frame));
    else if (frame.type === "ready") {
      this.#page.ratings = frame.ratings;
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
    // A regeneration that failed leaves the old answer, and so no trace of its error.
    const isShown = this.#view.find(".messages > .ending:last-child");
    if (this.#runError && !isShown) this.#threads.current.addError(this.#runError);
    if ((this.#announced ?? transcript.lastAnswer) !== transcript.lastAnswer)
      this.#announceAnswer();
    this.#runError = this.#announced = null;
    if (this.#match) this.#view.attempt(() => this.showMatch(this.#match));
  }

  #follow(event) {
    const view = this.#view;
    if (["pong", "queue", "queued", "refused", "title", "handover"].includes(event.type)) return;
    this.#transcript.apply(event);
    this.#noteProgress();
    this.#runError = event.type === "RUN_ERROR" && !event.willRetry ? event : null;
    if (event.type === "RUN_STARTED") {
      this.#announced = null;
      if (!this.#threads.current.handover.state) view.announce(view.word("answering"));
    } else if (event.type === "RUN_FINISHED" || this.#runError) this.#announceAnswer();
    const options = { detail: event, bubbles: true, composed: true };
    view.root.host.dispatchEvent(new CustomEvent("conversation-event", options));
  }

  #announceAnswer() {
    const notice = this.#view.find(".messages > .ending:last-child span, .approval p");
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
